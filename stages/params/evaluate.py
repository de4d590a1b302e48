"""The `evaluate` section: how a policy is scored."""

from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from rlvr.stages.params.section import (
    EVALUATE,
    Section,
    omitted_at,
)

TopP = Annotated[float, Field(gt=0, le=1)]


class SetParams(Section):
    """One eval set's own values. None takes the section's."""

    samples: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    top_p: TopP | None = omitted_at(None)
    top_k: PositiveInt | None = omitted_at(None)


class Sampling(NamedTuple):
    samples: int
    temperature: float
    max_tokens: int
    top_p: float = 1.0
    top_k: int | None = None

    @property
    def is_truncated(self) -> bool:
        return self.top_p < 1 or self.top_k is not None

    def deciding(self) -> tuple[object, ...]:
        """For fingerprints."""
        return self if self.is_truncated else self[:3]


class EvaluateParams(Section):
    samples: Annotated[PositiveInt, EVALUATE] = 4
    temperature: Annotated[NonNegativeFloat, EVALUATE] = 1.0
    top_p: Annotated[TopP, EVALUATE.when(lambda p: p.evaluate.top_p < 1)] = 1.0
    top_k: Annotated[PositiveInt | None, EVALUATE.when(lambda p: p.evaluate.top_k)] = None
    max_tokens: Annotated[PositiveInt | None, EVALUATE] = None
    sets: Annotated[dict[str, SetParams], EVALUATE] = Field(default_factory=dict)
    split_by: Annotated[list[str], EVALUATE] = Field(default_factory=list)
    every: Annotated[NonNegativeInt, EVALUATE] = 0

    def sampling(self, name: str, default_max_tokens: int) -> Sampling:
        own = self.sets.get(name, SetParams())
        temperature = self.temperature if own.temperature is None else own.temperature
        max_tokens = own.max_tokens or self.max_tokens or default_max_tokens
        if not temperature:  # every further sample would repeat the first
            return Sampling(1, temperature, max_tokens)
        top_p, top_k = own.top_p or self.top_p, own.top_k or self.top_k
        return Sampling(own.samples or self.samples, temperature, max_tokens, top_p, top_k)

    def longest_response(self, default: int) -> int:
        """The largest `max_tokens` of any set; `default` stands where none is given."""
        return max([self.max_tokens or default, *(s.max_tokens or 0 for s in self.sets.values())])
