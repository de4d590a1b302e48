"""The `evaluate` section: how a policy is scored."""

from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from rlvr.stages.params.section import (
    EVALUATE,
    Section,
)


class SetParams(Section):
    """One eval set's own values. None takes the section's."""

    samples: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None


class Sampling(NamedTuple):
    samples: int
    temperature: float
    max_tokens: int


class EvaluateParams(Section):
    samples: Annotated[PositiveInt, EVALUATE] = 4
    temperature: Annotated[NonNegativeFloat, EVALUATE] = 1.0
    max_tokens: Annotated[PositiveInt | None, EVALUATE] = None
    sets: Annotated[dict[str, SetParams], EVALUATE] = Field(default_factory=dict)
    split_by: Annotated[list[str], EVALUATE] = Field(default_factory=list)
    every: Annotated[NonNegativeInt, EVALUATE] = 0

    def sampling(self, name: str, default_max_tokens: int) -> Sampling:
        own = self.sets.get(name, SetParams())
        temperature = self.temperature if own.temperature is None else own.temperature
        return Sampling(
            # At temperature 0 every further sample would repeat the first.
            samples=(own.samples or self.samples) if temperature else 1,
            temperature=temperature,
            max_tokens=own.max_tokens or self.max_tokens or default_max_tokens,
        )

    def longest_response(self, default: int) -> int:
        """The largest `max_tokens` of any set; `default` stands where none is given."""
        return max([self.max_tokens or default, *(s.max_tokens or 0 for s in self.sets.values())])
