"""Attention over a packed micro-batch, registered with transformers' `AttentionInterface`.

Queries, keys and values are [1, heads, nodes, head size]; results are [1, nodes, heads, head size].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlvr.stages.policy.packing import Pack

NAME = "rlvr"
Attend = Callable[[torch.nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale) -> result"""
BLOCK_NODES = 64
SMALL_TREE = 256
"""Up to this many nodes, one dense mask costs little compared with the rest of the model."""
GATHERING_COST = 1.5
"""Blocks copy their keys, so they are used only if they score this many times fewer pairs."""


def _dispatch(
    layer: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attend: Attend,
    scaling: float | None = None,
    **extras: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(extras.get(n) is not None for n in ("softcap", "s_aux")):
        raise NotImplementedError("attention with a bias, a soft cap or sinks")
    return attend(layer, query, key, value, scaling), None


AttentionInterface.register(NAME, _dispatch)


def attention_for(pack: Pack, device: torch.device, dtype: torch.dtype) -> Attend:
    if pack.shape == "tree" and (blocked := block_attention(pack, device, dtype)):
        return blocked
    # Cast the mask to the compute dtype once, or each layer would cast it and keep its own copy.
    mask = tree_mask(pack, device).to(dtype) if pack.shape == "tree" else None
    lengths = pack.lengths

    def attend(
        layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        # Not all fused kernels that accept a mask or fp32 support grouped-query attention.
        repeats = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
        if mask is not None:
            result = scaled_dot_product_attention(query, key, value, mask, scale=scale)
            return result.transpose(1, 2).contiguous()
        rows = zip(*(part.split(lengths, 2) for part in (query, key, value)), strict=True)
        results = [
            scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale) for q, k, v in rows
        ]
        return torch.cat([result.transpose(1, 2) for result in results], 1)

    return attend


def tree_mask(pack: Pack, device: torch.device) -> Tensor:
    """[nodes, nodes]: 0 where the column is the row or one of its ancestors, else -inf."""
    nodes = torch.arange(pack.nodes, device=device)
    ends = torch.tensor(pack.subtree_ends, device=device)
    visible = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
    return torch.where(visible, 0.0, -torch.inf)


def block_attention(tree: Pack, device: torch.device, dtype: torch.dtype) -> Attend | None:
    """Block-sparse attention over a large tree, or None where one dense mask is cheaper.

    A block is a run of consecutive nodes, and its keys are those nodes and the first one's
    ancestors, which in depth-first order are all that any of them sees. One mask over the whole
    tree would make the kernel score every pair of nodes, although most are on different branches.
    """
    nodes, ends = tree.nodes, tree.subtree_ends
    if nodes <= SMALL_TREE:
        return None
    starts = np.arange(0, nodes, BLOCK_NODES)
    seen = [np.flatnonzero(ends[: start + BLOCK_NODES] > start) for start in starts]
    depth = max(map(len, seen))
    if GATHERING_COST * depth > nodes:
        return None
    # The node of each query, [blocks, BLOCK_NODES], and of each key, [blocks, depth].
    own = np.minimum(starts[:, None] + np.arange(BLOCK_NODES), nodes - 1)
    others = np.stack([row.take(np.arange(depth), mode="clip") for row in seen])
    is_real = np.arange(depth) < np.array([[len(row)] for row in seen])
    key_ends = np.where(is_real, ends[others], 0)
    visible = (others[:, None] <= own[..., None]) & (own[..., None] < key_ends[:, None])
    mask = torch.where(torch.tensor(visible[:, None], device=device), 0.0, -torch.inf).to(dtype)
    query_nodes, key_nodes = torch.tensor(own, device=device), torch.tensor(others, device=device)

    def attend(
        layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        queries = _gather(query, query_nodes)
        keys, values = _gather(key, key_nodes), _gather(value, key_nodes)
        return padded_attention(queries, keys, values, mask, scale)[None, :nodes]

    return attend


def padded_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """From [blocks, heads, places, size] to [places of all blocks, heads, size].

    The query heads of one key head are stacked along the places, so no key or value is repeated.
    """
    grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[3])
    masks = mask.repeat(1, 1, queries.shape[1] // keys.shape[1], 1)
    result = scaled_dot_product_attention(grouped, keys, values, masks, scale=scale)
    return result.reshape(*queries.shape[:3], -1).transpose(1, 2).flatten(0, 1)


def _gather(states: Tensor, nodes: Tensor) -> Tensor:
    """[1, heads, nodes, size] -> [blocks, heads, nodes of a block, size]"""
    chosen = states[0].index_select(1, nodes.flatten())
    return chosen.view(len(chosen), *nodes.shape, -1).transpose(0, 1)
