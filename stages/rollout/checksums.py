"""Checksums that let two copies of a model be compared, whatever their layouts.

A checksum is the sum of the squares of a tensor's bit patterns, modulo 2^64. It ignores order and
padding with zeros, and a whole tensor's is the sum of its shards'. In bf16 it sees a change of one
weight by one step, where log-probs need a change of many.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, distributed

from rlvr.stages.policy.model import local_shard

CHUNK = 2**25
BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}


def checksum(tensor: Tensor, dtype: torch.dtype, device: torch.device | None = None) -> Tensor:
    """Of its values as rounded to `dtype`, worked out on `device`."""
    parts = (part.to(device).to(dtype) for part in tensor.reshape(-1).split(CHUNK))
    return torch.stack([part.view(BITS[dtype]).long().square_().sum() for part in parts]).sum()


def checksums(
    weights: Iterable[tuple[str, Tensor]], dtype: torch.dtype, device: torch.device | None = None
) -> dict[str, int]:
    """Of whole weights, without gathering them. Workers that share them all call this."""
    own: dict[str, Tensor] = {}
    spread: dict[str, Tensor] = {}
    for name, weight in weights:
        kind = spread if hasattr(weight, "to_local") else own
        kind[name] = checksum(local_shard(weight), dtype, device)
    return {name: int(value) for name, value in own.items()} | summed(spread)


def summed(values: dict[str, Tensor], group: Any = None) -> dict[str, int]:
    """Over the workers of a process group."""
    if not values:
        return {}
    totals = torch.stack(list(values.values()))
    distributed.all_reduce(totals, group=group)
    return dict(zip(values, totals.tolist(), strict=True))
