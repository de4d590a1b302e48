"""Attention over a packed micro-batch, registered with transformers' `AttentionInterface`.

Queries, keys and values are [1, heads, nodes, head size]; results are [1, nodes, heads, head size].
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlvr.stages.policy.blocks import blocks_of
from rlvr.stages.policy.packing import Pack

NAME = "rlvr"
Attend = Callable[[torch.nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale) -> result"""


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
    if pack.shape == "tree" and (blocks := blocks_of(pack, device, dtype)):
        return blocks.attend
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
    """[nodes, nodes]: 0 where the column is the row or one of its ancestors, else -inf.

    In depth-first order, a node's descendants are the nodes from it up to its subtree's end.
    """
    subtree_end = torch.zeros(pack.nodes, dtype=torch.long)
    for path in pack.paths:
        subtree_end[path] = path[-1] + 1
    nodes = torch.arange(pack.nodes, device=device)
    visible = (nodes <= nodes[:, None]) & (nodes[:, None] < subtree_end.to(device))
    return torch.where(visible, 0.0, -torch.inf)
