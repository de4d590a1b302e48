"""Block-sparse attention over a large prefix tree.

A block is a run of consecutive nodes on one root-to-leaf path, and its keys are only that path's
nodes, up to the block's end. One mask over the whole tree would make the kernel score every pair
of nodes, although most pairs are on different branches and are masked out.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rlvr.stages.policy.packing import Indices, Pack

BLOCK_NODES = 128
SMALL_TREE = 256
"""Up to this many nodes, one dense mask costs little compared with the rest of the model."""
GATHERING_COST = 2
"""Blocks copy their keys, so they are used only if they score this many times fewer pairs."""


@dataclass(frozen=True)
class Blocks:
    queries: Tensor
    """[blocks, longest run]: the node index of each query."""
    keys: Tensor
    """[blocks, longest path]: the node index of each key."""
    mask: Tensor
    """[blocks, 1, longest run, longest path]: additive, 0 where the key is visible, else -inf."""
    places: Tensor
    """[nodes]: each node's index in the flattened `queries`."""

    def attend(
        self, layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        queries = _gather(query, self.queries)
        keys, values = _gather(key, self.keys), _gather(value, self.keys)
        # Grouped-query attention: the query heads of one key head are stacked along the sequence
        # dimension, so keys and values need not be repeated.
        grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[3])
        mask = self.mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
        result = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
        by_query = result.reshape(*queries.shape[:3], -1).transpose(1, 2).flatten(0, 1)
        return by_query.index_select(0, self.places)[None]


def blocks_of(tree: Pack, device: torch.device, dtype: torch.dtype) -> Blocks | None:
    """Cut a tree into blocks, or return None where one dense mask is cheaper."""
    runs = _runs(tree)
    width, depth = max(len(run) for _, run in runs), max(run.stop for _, run in runs)
    nodes = tree.nodes
    if nodes <= SMALL_TREE or GATHERING_COST * len(runs) * width * depth > nodes**2:
        return None

    def padded(rows: list[Indices], length: int) -> Tensor:
        filled = [row.take(np.arange(length), mode="clip") for row in rows]
        return torch.tensor(np.stack(filled), device=device)

    keys = padded([path[: run.stop] for path, run in runs], depth)
    positions = padded([np.arange(run.start, run.stop) for _, run in runs], width)
    visible = torch.arange(depth, device=device) <= positions[:, None, :, None]
    places = [n * width + offset for n, (_, run) in enumerate(runs) for offset in range(len(run))]
    mask = torch.where(visible, 0.0, -torch.inf).to(dtype)
    return Blocks(keys.gather(1, positions), keys, mask, torch.tensor(places, device=device))


def _runs(tree: Pack) -> list[tuple[Indices, range]]:
    """Each block as (a path, a range of positions on it). They cover every node once, in order."""
    runs, seen = [], 0
    for path in tree.paths:
        new = max(0, int(path[-1]) + 1 - seen)
        seen += new
        for start in range(len(path) - new, len(path), BLOCK_NODES):
            runs.append((path, range(start, min(start + BLOCK_NODES, len(path)))))
    return runs


def _gather(states: Tensor, nodes: Tensor) -> Tensor:
    """[1, heads, nodes, size] -> [blocks, heads, nodes of a block, size]"""
    chosen = states[0].index_select(1, nodes.flatten())
    return chosen.view(len(chosen), *nodes.shape, -1).transpose(0, 1)
