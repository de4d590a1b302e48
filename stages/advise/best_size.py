"""The group size with the least gradient error for a budget, and its confidence interval."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rlvr.stages.advantage.bias import Floats
from rlvr.stages.advise.constants import Estimate

CONFIDENCE = 0.95
MAX_GROUP_SIZE = 1024
SIZES = np.geomspace(2, MAX_GROUP_SIZE, 2048)
MAX_INTERVAL_RATIO = 4
"""A size is advised only if its interval's upper end is at most this many times the lower."""
PROMPT_MULTIPLES = np.geomspace(1.25, 1000, 128)
"""When the interval is too wide, these multiples of the prompt count are tried in turn."""


class Cost(NamedTuple):
    """The cost of a prompt, paid once per group, and of each response."""

    prompt: float = 0.0
    response: float = 1.0

    def of_group(self, size: Floats) -> Floats:
        return self.prompt + size * self.response


@dataclass(frozen=True)
class Choice:
    """The advised group size, and its confidence interval from `low` to `high`."""

    best: int | None
    """None when the interval is too wide to advise a size."""
    low: float
    high: float | None
    """None when no size is ruled out as too large."""
    prompts_needed: int | None = None
    """When `best` is None: the prompts that would narrow it enough, if the estimates are right."""
    needs_at_least: bool = False
    """`prompts_needed` is only a lower bound."""


def predicted_error(constants: Floats, prompts: float | Floats, size: float | Floats) -> Floats:
    c1, c2, c3 = constants
    return np.asarray((c1 + c2 / size + c3 / (size * (size - 1))) / prompts)


def best_size(constants: Floats, cost: Cost) -> int:
    sizes = np.arange(2, MAX_GROUP_SIZE + 1, dtype=np.float64)
    return int(sizes[predicted_error(constants, 1 / cost.of_group(sizes), sizes).argmin()])


def size_interval(estimate: Estimate, cost: Cost) -> tuple[float, float | None]:
    """The sizes at which the slope of error x cost does not differ significantly from 0.

    The slope is linear in the constants, so the interval holds where c1 is near or below 0 and
    1 + sqrt(c3 / c1) has no standard error. If prompts cost nothing, it is Fieller's interval.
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
    margin = _t_quantile(estimate) * estimate.standard_error(weights)
    low = SIZES[slope + margin >= 0].min(initial=MAX_GROUP_SIZE)
    high = SIZES[slope - margin <= 0].max(initial=2)
    return float(low), (float(high) if high < SIZES[-1] else None)


def choose_size(estimate: Estimate, cost: Cost) -> Choice:
    low, high = size_interval(estimate, cost)
    if _is_narrow(low, high):
        return Choice(best_size(estimate.constants, cost), low, high)
    if not estimate.mixed:
        return Choice(None, low, high)
    if needed := _prompts_needed(estimate, cost):
        return Choice(None, low, high, needed)
    # c1 came out near or below 0. The largest c1 that the data allow needs the fewest prompts.
    margin = _t_quantile(estimate) * np.sqrt(estimate.covariance[0, 0])
    optimistic = replace(estimate, constants=estimate.constants + np.array([margin, 0, 0]))
    needed = _prompts_needed(optimistic, cost) or round(estimate.groups * PROMPT_MULTIPLES[-1])
    return Choice(None, low, high, needed, needs_at_least=True)


def _prompts_needed(estimate: Estimate, cost: Cost) -> int | None:
    for factor in map(float, PROMPT_MULTIPLES):
        groups, mixed = round(estimate.groups * factor), round(estimate.mixed * factor)
        larger = Estimate(estimate.constants, estimate.covariance / factor, groups, mixed)
        if _is_narrow(*size_interval(larger, cost)):
            return groups
    return None


def _is_narrow(low: float, high: float | None) -> bool:
    return high is not None and high <= MAX_INTERVAL_RATIO * low


def _t_quantile(estimate: Estimate) -> float:
    """Groups with equal rewards say nothing of the variance, so they add no degree of freedom."""
    return float(stdtrit(max(1, estimate.mixed - 1), (1 + CONFIDENCE) / 2))
