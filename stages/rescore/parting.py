"""Where the rewards that a run trained on and other rewards for the same samples part."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import NamedTuple

from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.report.clipping import clipped
from rlvr.stages.report.groups import Group, Response

ROUNDING = 1e-9
SHOWN = 2
CLEAR, NOISE = 4, 2
"""In standard errors: a rise that chance does not explain, and one that it does."""


class Pair(NamedTuple):
    response: Response
    new: Reward

    @property
    def gap(self) -> float:
        old = self.response.reward
        return 0.0 if old.masked or self.new.masked else abs(old.reward - self.new.reward)

    @property
    def differs(self) -> bool:
        old, new = self.response.reward, self.new
        return self.gap > ROUNDING or (old.masked, old.correct) != (new.masked, new.correct)


class Example(NamedTuple):
    group: Group
    pairs: list[Pair]


@dataclass(frozen=True)
class Rescored:
    """One iteration."""

    iteration: int
    figures: dict[str, float]
    gaps: list[float]
    """For each group, the mean distance between the two rewards."""
    example: Example | None
    """The responses on which they are furthest apart."""


def rescored(groups: Sequence[Group], rewards: Iterable[Reward]) -> Rescored:
    """`rewards` has the new one of each response, in order."""
    new = iter(rewards)
    paired = [[Pair(response, next(new)) for response in group.responses] for group in groups]
    pairs = [pair for group in paired for pair in group]
    figures = {"differ": fmean(pair.differs for pair in pairs)}
    for prefix, each in {
        "": [p.response.reward for p in pairs],
        "new_": [p.new for p in pairs],
    }.items():
        if graded := [reward for reward in each if not reward.masked]:
            figures[f"{prefix}reward"] = fmean(reward.reward for reward in graded)
            figures[f"{prefix}accuracy"] = fmean(reward.score for reward in graded)
    gaps = [fmean(pair.gap for pair in group) for group in paired]
    examples = filter(None, map(_example, groups, paired))
    furthest = max(examples, key=lambda each: each.pairs[0].gap, default=None)
    return Rescored(groups[0].iteration, figures, gaps, furthest)


def onset(iterations: Sequence[Rescored]) -> int | None:
    """The first of the stretch in which the gap is wider than at the start, and at its widest.

    Some gap is there from the start, by chance. One that grows has been learnt.
    """
    rises = [_rise(iterations[0].gaps, each.gaps) for each in iterations]
    clear = [n for n, rise in enumerate(rises) if rise > CLEAR]
    if not clear:
        return None
    widest = max(clear, key=lambda n: fmean(iterations[n].gaps))
    return iterations[max(n for n in range(widest) if rises[n] <= NOISE) + 1].iteration


def _rise(first: Sequence[float], later: Sequence[float]) -> float:
    """Welch's t, over groups."""
    if min(len(first), len(later)) < 2:
        return 0.0
    error = math.sqrt(sum(variance(each) / len(each) for each in (first, later)))
    return (fmean(later) - fmean(first)) / max(error, ROUNDING)


def _example(group: Group, pairs: list[Pair]) -> Example | None:
    distinct = {pair.response.texts: pair for pair in pairs if pair.differs}
    furthest = sorted(distinct.values(), key=lambda pair: -pair.gap)[:SHOWN]
    shown = [Pair(p.response.shortened(), p.new) for p in furthest]
    question = group.question._replace(prompt=clipped(group.question.prompt))
    return (
        Example(replace(group, question=question, responses=[], shown=[]), shown) if shown else None
    )
