"""Weights that may be spread over workers, each of which then holds a run of rows."""

from torch import Tensor


def full_tensor(tensor: Tensor) -> Tensor:
    """All of it. If it is spread out, every worker has to ask at the same time."""
    tensor = tensor.detach()
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def local_shard(tensor: Tensor) -> Tensor:
    """The part that this worker holds, not copied."""
    tensor = tensor.detach()
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
