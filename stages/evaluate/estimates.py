"""Per-problem statistics, and intervals for their means."""

from collections.abc import Sequence
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 10_000
PRIOR = 0.5
"""The prior's pseudo-count, in problems, at each end of the range."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(values: Sequence[float], lowest: float = 0.0) -> Estimate:
    """The mean of one value per problem, each in [lowest, 1], with a 95% interval.

    Problems are resampled, by the Bayesian bootstrap. The prior gives the interval a width when
    all values are equal, as with 0 of 30, where the plain bootstrap claims certainty.
    For values of 0 and 1 this is the Jeffreys interval.
    """
    distinct, counts = np.unique(values, return_counts=True)
    points = np.append(distinct, [lowest, 1.0])
    weights = np.random.default_rng(0).dirichlet(np.append(counts, [PRIOR, PRIOR]), RESAMPLES)
    low, high = np.quantile(
        (weights * points).sum(axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    )
    mean = fmean(values)
    return Estimate(mean, min(mean, round(float(low), 4)), max(mean, round(float(high), 4)))


def pass_at(k: int, correct: int, samples: int) -> float:
    """pass@k: the chance that k samples, drawn without replacement, include a correct one."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


def majority(right: int, wrong: Sequence[int]) -> float:
    """maj@n: the chance that a majority vote picks the right answer.

    `right` is that answer's votes, and `wrong` has each wrong answer's. A tie is broken at random,
    so that the order of the samples does not matter.
    """
    if not right or right < max(wrong, default=0):
        return 0.0
    return 1 / (1 + wrong.count(right))
