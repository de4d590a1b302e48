"""Adding a micro-batch's gradient straight into `.grad`, in memory that is kept between steps.

autograd makes a new matrix for each weight's gradient and then sums the two. For the embedding it
fills one with zeros. On a CPU that shows beside the arithmetic of a few hundred tokens.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from rlvr.stages.policy.model import Policy

_KEPT: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()


@contextmanager
def adding_in_place(policy: Policy) -> Iterator[None]:
    """Around forward and backward passes, in one process. Hooks on weights do not run."""
    applies = (policy.device.type, policy.dtype) == ("cpu", torch.float32)
    layers = [each for each in policy.model.modules() if applies and _suits(each)]
    for layer in layers:
        function = _Linear if isinstance(layer, nn.Linear) else _Embedding
        vars(layer)["forward"] = partial(_forward, function, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _suits(layer: Any) -> bool:
    is_plain = type(layer) is nn.Linear or (type(layer) is nn.Embedding and not layer.max_norm)
    return is_plain and type(layer.weight) is nn.Parameter and layer.weight.requires_grad


def _forward(function: Any, layer: Any, inputs: Tensor) -> Tensor:
    result: Tensor = function.apply(layer, inputs, layer.weight)
    return result if getattr(layer, "bias", None) is None else result + layer.bias


def _memory(layer: Any) -> Tensor:
    if layer not in _KEPT:
        _KEPT[layer] = torch.empty_like(layer.weight)
    return _KEPT[layer]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: nn.Linear, states: Tensor, weight: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(states)
        return linear(states, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, None]:
        (states,), weight = ctx.saved_tensors, ctx.layer.weight
        factors = gradient.reshape(-1, weight.shape[0]).T, states.reshape(-1, weight.shape[1])
        if weight.grad is None:
            weight.grad = torch.mm(*factors, out=_memory(ctx.layer))
        else:
            weight.grad.addmm_(*factors)
        return None, gradient @ weight if ctx.needs_input_grad[1] else None, None


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: nn.Embedding, ids: Tensor, weight: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(ids)
        return embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        (ids,), layer = ctx.saved_tensors, ctx.layer
        if layer.weight.grad is None:
            layer.weight.grad = _memory(layer).zero_()
        learns = ids != (-1 if layer.padding_idx is None else layer.padding_idx)
        layer.weight.grad.index_add_(0, ids[learns], gradient[learns])
        return None, None, None
