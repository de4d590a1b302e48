"""The group size that gives the least error for a budget, and how well the data settle it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rlvr.stages.advantage.bias import Floats
from rlvr.stages.advise.constants import Estimate

CONFIDENCE = 0.95
LARGEST = 1024
SIZES = np.geomspace(2, LARGEST, 2048)
WIDEST = 4
"""An interval settles the question if its upper end is at most this many times its lower."""
FURTHER = np.geomspace(1.25, 1000, 128)
"""The multiples of the prompts used that are tried, when more are needed."""


class Cost(NamedTuple):
    """What a prompt costs once, and each response to it."""

    prompt: float = 0.0
    response: float = 1.0

    def of_group(self, size: Floats) -> Floats:
        return self.prompt + size * self.response


@dataclass(frozen=True)
class Choice:
    best: int | None
    """None when the data cannot tell."""
    low: float
    high: float | None
    """None when no size is ruled out as too large."""
    prompts_needed: int | None = None
    """When the data cannot tell: how many prompts would, if the estimates are right."""
    needs_at_least: bool = False
    """`prompts_needed` is only a lower bound."""


def predicted_error(constants: Floats, prompts: float | Floats, size: float | Floats) -> Floats:
    c1, c2, c3 = constants
    return np.asarray((c1 + c2 / size + c3 / (size * (size - 1))) / prompts)


def best_size(constants: Floats, cost: Cost) -> int:
    sizes = np.arange(2, LARGEST + 1, dtype=np.float64)
    return int(sizes[predicted_error(constants, 1 / cost.of_group(sizes), sizes).argmin()])


def size_interval(estimate: Estimate, cost: Cost) -> tuple[float, float | None]:
    """The sizes at which the slope of error x cost cannot be told from 0.

    The slope is linear in the constants, so the interval holds where c1 is near or below 0 and
    1 + sqrt(c3 / c1) has no standard error. With prompts free of cost it is Fieller's interval.
    """
    pairs = SIZES * (SIZES - 1)
    weights = np.array(
        [
            np.full_like(SIZES, cost.response),
            -cost.prompt / SIZES**2,
            cost.response / pairs - cost.of_group(SIZES) * (2 * SIZES - 1) / pairs**2,
        ]
    )
    slope = estimate.constants @ weights
    variance = (estimate.covariance @ weights * weights).sum(0).clip(min=0)
    margin = _quantile(estimate) * np.sqrt(variance)
    low = SIZES[slope + margin >= 0].min(initial=LARGEST)
    high = SIZES[slope - margin <= 0].max(initial=2)
    return float(low), (float(high) if high < SIZES[-1] else None)


def choose_size(estimate: Estimate, cost: Cost) -> Choice:
    low, high = size_interval(estimate, cost)
    if _settles(low, high):
        return Choice(best_size(estimate.constants, cost), low, high)
    if not estimate.mixed:
        return Choice(None, low, high)
    if needed := _prompts_needed(estimate, cost):
        return Choice(None, low, high, needed)
    # c1 came out near or below 0. The largest c1 that the data allow needs the fewest prompts.
    margin = _quantile(estimate) * np.sqrt(estimate.covariance[0, 0])
    hopeful = replace(estimate, constants=estimate.constants + np.array([margin, 0, 0]))
    needed = _prompts_needed(hopeful, cost) or round(estimate.groups * FURTHER[-1])
    return Choice(None, low, high, needed, needs_at_least=True)


def _prompts_needed(estimate: Estimate, cost: Cost) -> int | None:
    for factor in map(float, FURTHER):
        groups, mixed = round(estimate.groups * factor), round(estimate.mixed * factor)
        larger = Estimate(estimate.constants, estimate.covariance / factor, groups, mixed)
        if _settles(*size_interval(larger, cost)):
            return groups
    return None


def _settles(low: float, high: float | None) -> bool:
    return high is not None and high <= WIDEST * low


def _quantile(estimate: Estimate) -> float:
    """Student's. Uniform groups say nothing about the spread, so they add no degree of freedom."""
    return float(stdtrit(max(1, estimate.mixed - 1), (1 + CONFIDENCE) / 2))
