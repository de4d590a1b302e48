"""The bias of a group's mean reward, among groups that hold both right and wrong answers."""

from math import comb
from typing import overload

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@overload
def baseline_bias(p: float, group_size: int) -> float: ...
@overload
def baseline_bias(p: Floats, group_size: int) -> Floats: ...
def baseline_bias(p: float | Floats, group_size: int) -> float | Floats:
    """E[group mean | mixed group] - p, for a prompt whose pass rate is p.

    Positive on hard prompts, where the advantage is therefore too low. At p = 0 and p = 1 no
    group is mixed, and the limits 1/G and -1/G are returned.
    """
    if group_size < 2:
        raise ValueError("A group of one response is never mixed.")
    rate = np.asarray(p, dtype=np.float64)
    # (p - p^G) / (1 - p^G - (1-p)^G) with the factor p(1-p) cancelled, so that it is never 0/0.
    right = sum(rate**k for k in range(group_size - 1))
    wrong = sum((1 - rate) ** k for k in range(group_size - 1))
    bias = np.asarray(right / (right + wrong) - rate, dtype=np.float64)
    return float(bias) if bias.ndim == 0 else bias


def measured_bias(right: int, large: int, small: int) -> tuple[float, float]:
    """The bias seen in a large group with so many right answers, and the share that shows it.

    Over every mixed group of `small` that can be drawn from it: their mean, less the mean of the
    responses left over. Those are independent of the draw, so they stand in for the pass rate.
    """
    ways = {k: comb(right, k) * comb(large - right, small - k) for k in range(1, small)}
    mixed = sum(ways.values())
    if not mixed:
        return 0.0, 0.0
    drawn = sum(k * count for k, count in ways.items()) / mixed
    return drawn / small - (right - drawn) / (large - small), mixed / comb(large, small)
