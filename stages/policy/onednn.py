"""fp32 linear layers through oneDNN, for the processors on which torch's BLAS is the slower one.

On an AMD processor with AVX-512, MKL multiplies at half oneDNN's pace. The choice goes by the kind
of processor and never by a timing, so that one machine always rounds the same way.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def onednn_is_faster() -> bool:
    # Builds with MKL are for x86, where only AMD's processors have SSE4a.
    return (
        torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and bool(torch.cpu.get_capabilities().get("sse4a"))
    )


def use_onednn(model: nn.Module) -> None:
    """For a model that computes in fp32 on the CPU. Its weights and their names are kept."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():  # an expert that got no token; oneDNN refuses an empty sum
            return super().forward(input)
        return _linear(input, self.weight, self.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Only the weight's gradient needs the states, so a frozen layer lets go of them.
        ctx.save_for_backward(states if weight.requires_grad else None, weight)
        return _product(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = ctx.saved_tensors
        of_states, of_weight, of_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _product(gradient, weight.T) if of_states else None,
            _product(rows.T, states.reshape(len(rows), -1).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


_linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = _Linear.apply


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left rightᵀ + bias, by the private operator that torch's compiler emits.

    The public `linear(left.to_mkldnn(), right)` gives the same bits, but forward and backward
    then take 1.2 to 2 times as long, which is up to all that oneDNN gains.
    """
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return result
