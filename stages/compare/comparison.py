"""What a comparison found."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from rlvr.stages.compare.differences import BySeed, Difference, Scores, differences


@dataclass(frozen=True)
class Outcome:
    """One variant trained with one seed."""

    variant: str
    seed: int
    experiment: str
    """The name of its DVC experiment."""
    base: Scores
    trained: Scores
    curve: list[float]
    """Accuracy on the training problems, by iteration; NaN where every sample was masked."""


@dataclass(frozen=True)
class Comparison:
    title: str
    variants: list[str]
    contrasts: dict[str, list[str]]
    """Each setting in which the variants differ -> its value in each variant."""
    outcomes: list[Outcome]
    missing: list[str]
    """The runs that failed or were not reached."""
    fork: int = 0
    """So many iterations are one trunk, for every variant and seed."""
    best_by: Collection[str | None] = ()
    """The eval sets that picked a published policy."""

    @cached_property
    def base(self) -> dict[str, BySeed]:
        return {name: {run.seed: run.base for run in self.runs(name)} for name in self.variants}

    @cached_property
    def trained(self) -> dict[str, BySeed]:
        return {name: {run.seed: run.trained for run in self.runs(name)} for name in self.variants}

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.trained)

    def runs(self, variant: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.variant == variant]
