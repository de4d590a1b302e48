"""The fused update on a CPU, where FlexAttention has no backward pass."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.nn.functional import scaled_dot_product_attention

from rlvr.stages.policy import kernels, logprobs


def visible_pairs(mask):
    """As FlexAttention reads a mask: whole blocks unasked, partial ones by its function."""
    index = torch.arange(mask.seq_lengths[0])
    blocks = torch.zeros(2, *mask.kv_indices.shape[2:], dtype=torch.bool)
    kinds = (mask.full_kv_num_blocks, mask.full_kv_indices), (mask.kv_num_blocks, mask.kv_indices)
    for marked, (counts, columns) in zip(blocks, kinds, strict=True):
        for row, count, listed in zip(marked, counts[0, 0], columns[0, 0], strict=True):
            row[listed[:count].long()] = True
    assert not blocks.all(0).any()
    whole, partial = blocks[:, index // kernels.BLOCK][:, :, index // kernels.BLOCK]
    return whole | (partial & mask.mask_mod(0, 0, index[:, None], index))


def dense_attention(query, key, value, block_mask, scale, enable_gqa):
    mask = visible_pairs(block_mask)
    return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=enable_gqa)


@contextmanager
def fused_on_a_cpu():
    """Without the compiler. The block mask goes to a dense attention."""
    with patch.object(kernels, "flex_attention", dense_attention), ExitStack() as stack:
        for module in (kernels, logprobs):
            stack.enter_context(patch.object(module, "compiled", lambda function: function))
        yield
