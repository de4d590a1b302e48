"""Each variant against the first, on each eval set, paired by seed and by problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

ERROR_RATE = 0.05
"""Family-wise: how often a comparison may claim any difference where there is none."""

Scores = Mapping[str, Mapping[str, float]]
"""One policy's accuracy, by eval set and problem id."""
BySeed = Mapping[int, Scores]


@dataclass(frozen=True)
class Difference:
    """A variant's accuracy minus the reference's, over the seeds and problems that both have."""

    eval_set: str
    variant: str
    reference: str
    by_seed: dict[int, float]
    problems: int
    mean: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return f"one {'seed' if len(self.by_seed) < 2 else 'problem'} supports no claim"
        low, high = self.interval
        if low <= 0 <= high:
            return "no detectable difference"
        return f"{'better' if low > 0 else 'worse'} than {self.reference}"


def differences(results: Mapping[str, BySeed]) -> list[Difference]:
    """The first variant is the reference. The intervals are simultaneous (Bonferroni)."""
    reference, *others = results
    paired = {
        (name, variant): pairs
        for name in eval_sets(results)
        for variant in others
        if (pairs := _paired_differences(results[variant], results[reference], name))
    }
    found = []
    for (name, variant), (seeds, values) in paired.items():
        mean, half_width = float(values.mean()), margin(values, ERROR_RATE / len(paired))
        interval = None
        if half_width is not None:
            interval = max(mean - half_width, -1.0), min(mean + half_width, 1.0)
        by_seed = dict(zip(seeds, values.mean(axis=1).tolist(), strict=True))
        found.append(Difference(name, variant, reference, by_seed, values.shape[1], mean, interval))
    return found


def margin(values: NDArray[np.float64], error_rate: float) -> float | None:
    """Half the width of the interval for the mean of `values[seed, problem]`, both random effects.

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


def eval_sets(results: Mapping[str, BySeed]) -> list[str]:
    runs = (scores for by_seed in results.values() for scores in by_seed.values())
    return list(dict.fromkeys(name for scores in runs for name in scores))


def accuracies(by_seed: BySeed, eval_set: str) -> dict[int, float]:
    return {
        seed: float(np.mean(list(scores[eval_set].values())))
        for seed, scores in sorted(by_seed.items())
        if scores.get(eval_set)
    }


def _paired_differences(
    variant: BySeed, reference: BySeed, name: str
) -> tuple[list[int], NDArray[np.float64]] | None:
    """The shared seeds, and the differences by seed and shared problem."""
    seeds = sorted(variant.keys() & reference.keys())
    scored = [set(side[seed].get(name, ())) for side in (variant, reference) for seed in seeds]
    problems = sorted(set.intersection(*scored)) if seeds else []
    if not problems:
        return None
    rows = [[variant[s][name][p] - reference[s][name][p] for p in problems] for s in seeds]
    return seeds, np.array(rows, dtype=np.float64)
