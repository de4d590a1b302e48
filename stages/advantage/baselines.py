"""The advantage of each response relative to its group."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rlvr.stages.errors import UserError
from rlvr.stages.params.presets import Baseline, Scaling
from rlvr.stages.user_code import UserCode

Floats = NDArray[np.float64]
Formula = Callable[[Floats, Floats, NDArray[np.int64]], Floats]
"""(rewards, scores, lengths) of one group -> its advantages"""

EPSILON = 1e-6


def group_advantages(rewards: Floats, baseline: Baseline, scaling: Scaling) -> Floats:
    # Equal rewards minus their rounded mean are not 0, and dividing by the std would magnify that.
    if np.all(rewards == rewards[0]):
        return np.zeros_like(rewards)
    advantages: Floats = rewards - rewards.mean()
    if baseline == "leave_one_out":
        advantages *= len(rewards) / (len(rewards) - 1)
    if scaling == "std":
        advantages /= rewards.std(ddof=1) + EPSILON
    return advantages


def user_formula(reference: str, code: UserCode) -> Formula:
    function = code.function(reference)

    def checked(rewards: Floats, scores: Floats, lengths: NDArray[np.int64]) -> Floats:
        place = f"advantage.function {reference}, given the rewards {rewards.tolist()},"
        try:
            result = np.array(function(rewards.copy(), scores.copy(), lengths), dtype=np.float64)
        except Exception as error:
            raise UserError(f"{place} raised {type(error).__name__}: {error}") from error
        if result.shape != rewards.shape or not np.isfinite(result).all():
            raise UserError(
                f"{place} returned {result.tolist()}. It must return one finite number a response."
            )
        return result

    return checked
