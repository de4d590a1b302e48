"""An interval for a mean over seeds and problems, both of which are samples."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


def margin(values: NDArray[np.float64], error_rate: float) -> float | None:
    """Half the width of the interval for the mean of `values[seed, problem]`.

    Every seed meets every problem, so with the mean squares of a two-way analysis of variance

        variance of the mean = (MS_seeds + MS_problems - MS_residual) / (seeds * problems).

    Each term takes the t quantile of its own degrees of freedom (Banerjee's rule). One pooled
    figure (Satterthwaite's) trusts three seeds most just when they agree by luck, and then claims
    too many differences. None means that there is no interval: one seed, or one problem.
    """
    seeds, problems = values.shape
    if seeds < 2 or problems < 2:
        return None
    by_seed, by_problem = values.mean(axis=1), values.mean(axis=0)
    residuals = values - by_seed[:, None] - by_problem + values.mean()
    residual_freedom = (seeds - 1) * (problems - 1)
    residual_square = np.sum(residuals**2) / residual_freedom

    def weight(freedom: int) -> float:
        return float(stdtrit(freedom, 1 - error_rate / 2)) ** 2

    # Seeds cannot truly agree better than the noise of sampling lets them.
    between_seeds = max(
        weight(seeds - 1) * problems * by_seed.var(ddof=1),
        weight(residual_freedom) * residual_square,
    )
    problem_excess = max(seeds * by_problem.var(ddof=1) - residual_square, 0.0)
    return math.sqrt((between_seeds + weight(problems - 1) * problem_excess) / values.size)
