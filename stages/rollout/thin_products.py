"""Linear layers for decoding on a CPU, where a few rows meet a large matrix.

There BLAS computes W xᵀ faster than the x Wᵀ that torch asks of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.onednn import OneDnnLinear

FEW_ROWS = {nn.Linear: 256, OneDnnLinear: 4}
"""With more rows than this, a layer's own product is the faster."""
KERNEL_ROWS = 8
"""BLAS passes over the matrix again for rows left over: 15 rows take twice as long as 16."""
WIDENING = (".mlp.gate_proj", ".mlp.up_proj")


@contextmanager
def thin_products(policy: Policy) -> Iterator[None]:
    applies = policy.device.type == "cpu" and policy.dtype == torch.float32
    modules = policy.model.named_modules() if applies else ()
    layers = {each: name for name, each in modules if type(each) in FEW_ROWS}
    for layer, name in layers.items():
        vars(layer)["forward"] = partial(_forward, layer, name.endswith(WIDENING))
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def spare_rows(count: int) -> int:
    """How many to add. A lone row gets a second, since BLAS would give it only one thread."""
    return -count % KERNEL_ROWS if count > KERNEL_ROWS else int(count == 1)


def _forward(layer: nn.Linear, widens_an_mlp: bool, states: Tensor) -> Tensor:
    rows = states.reshape(-1, layer.in_features)
    count = len(rows)
    if count > FEW_ROWS[type(layer)]:
        return type(layer).forward(layer, states)
    if spare := spare_rows(count):
        rows = nn.functional.pad(rows, (0, 0, 0, spare))
    if count <= KERNEL_ROWS:  # BLAS has a faster kernel for so few, if each row is in one piece
        rows = rows.contiguous()
    result = (layer.weight @ rows.T).T[:count].view(*states.shape[:-1], -1)
    # An MLP's wide states only meet elementwise functions and the next product, in any layout.
    if not widens_an_mlp:
        result = result.contiguous()
    return result if layer.bias is None else result.add_(layer.bias)
