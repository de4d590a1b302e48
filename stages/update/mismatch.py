"""How far the sampler's log-probs may be from the trainer's, where both have the same weights."""

import math

import torch

from rlvr.stages.errors import MismatchError
from rlvr.stages.update.batch import PROBE_TOKENS

MAX_MISMATCH = {torch.float32: 0.01, torch.bfloat16: 0.1}
"""Limits on the mean absolute difference of log-probs, above what rounding explains."""


def checked_mismatch(sums: dict[str, float], dtype: torch.dtype, limit: float | None) -> float:
    """`sums` are those of all workers' mini-batches, and `limit` is train.max_mismatch."""
    mismatch = sums["mismatch"] / sums["compared"]
    # A mean over few tokens scatters more widely.
    scatter = math.sqrt(max(1, PROBE_TOKENS / sums["compared"]))
    limit = limit or MAX_MISMATCH[dtype] * scatter
    if not mismatch <= limit:
        raise MismatchError(
            "The sampler's and the trainer's log-probs disagree by "
            f"{mismatch:.3g} a token, and the limit is {limit:.3g}. No step was taken. These "
            "samples are not from this policy, or the engine computes it differently: try "
            "rollout.engine: torch. If it is only rounding, raise train.max_mismatch."
        )
    return mismatch
