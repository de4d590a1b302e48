"""A confidence interval for a mean over seeds and problems, both treated as random effects."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


def margin(values: NDArray[np.float64], error_rate: float) -> float | None:
    """Half the width of the interval for the mean of `values[seed, problem]`.

    Every seed is scored on every problem, so with the mean squares (MS) of a two-way ANOVA

        variance of the mean = (MS_seeds + MS_problems - MS_residual) / (seeds * problems).

    Each term takes the t quantile of its own degrees of freedom (Banerjee's rule). Pooled
    degrees of freedom (Satterthwaite's) are highest just when a few seeds agree by luck, which
    gives too many false positives. None means that there is no interval: one seed, or one problem.
    """
    seeds, problems = values.shape
    if seeds < 2 or problems < 2:
        return None
    by_seed, by_problem = values.mean(axis=1), values.mean(axis=0)
    residuals = values - by_seed[:, None] - by_problem + values.mean()
    residual_df = (seeds - 1) * (problems - 1)
    residual_ms = np.sum(residuals**2) / residual_df

    def t_squared(df: int) -> float:
        return float(stdtrit(df, 1 - error_rate / 2)) ** 2

    # The variance between seeds cannot truly be below the residual variance, so that is its floor.
    between_seeds = max(
        t_squared(seeds - 1) * problems * by_seed.var(ddof=1),
        t_squared(residual_df) * residual_ms,
    )
    problem_excess = max(seeds * by_problem.var(ddof=1) - residual_ms, 0.0)
    return math.sqrt((between_seeds + t_squared(problems - 1) * problem_excess) / values.size)
