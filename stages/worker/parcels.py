"""A policy's trained weights in parcels of bounded size, for their way from learners to samplers.

Either side may hold them in shards, of any number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlvr.stages.policy.model import full_tensor, local_shard
from rlvr.stages.update.process_group import ProcessGroup

PARCEL_BYTES = 2**27
Weights = dict[str, Tensor]
Rows = tuple[str, int, int]
"""A weight's name, a first row and the row after the last."""


class Piece(NamedTuple):
    name: str
    first_row: int
    rows: NDArray[np.float32]


def contents(weights: Weights) -> list[list[Rows]]:
    """Of each parcel."""
    parcels: list[list[Rows]] = []
    room = 0
    for rows, size in _runs(weights):
        if size > room:
            parcels.append([])
            room = PARCEL_BYTES
        parcels[-1].append(rows)
        room -= size
    return parcels


def pack(weights: Weights, number: int, group: ProcessGroup) -> list[Piece]:
    """All workers of the group gather it, and the first one gives it."""
    pieces = []
    for name, start, stop in contents(weights)[number]:
        whole = torch.atleast_1d(full_tensor(weights[name]))
        if group.rank == 0:
            pieces.append(Piece(name, start, whole[start:stop].cpu().numpy()))
    return pieces


def unpack(parcel: list[Piece], weights: Weights, group: ProcessGroup) -> None:
    """Overwrite those of its rows that this worker holds."""
    for name, first, rows in parcel:
        weight = weights[name]
        shard = torch.atleast_1d(local_shard(weight))
        own = group.rows_of(len(weight)).start if weight.ndim else 0
        start, stop = max(first, own), min(first + len(rows), own + len(shard))
        if start < stop:
            shard[start - own : stop - own] = torch.tensor(rows[start - first : stop - first])


def _runs(weights: Weights) -> Iterator[tuple[Rows, int]]:
    """With their bytes. A weight that is larger than a parcel makes several."""
    for name, weight in weights.items():
        length = len(weight) if weight.ndim else 1
        row_bytes = weight.numel() // length * weight.element_size()
        most = max(1, PARCEL_BYTES // row_bytes)
        for start in range(0, length, most):
            stop = min(start + most, length)
            yield (name, start, stop), (stop - start) * row_bytes
