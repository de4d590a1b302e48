"""Sampling from a model of Llama's layout on a CPU, in fewer operations than transformers takes.

A decoding step multiplies a few rows by every weight, and each product empties the caches, so the
small operations between products take a fifth of it. Here rows are padded once for all products,
whose results stay as BLAS leaves them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, rms_norm, silu

from rlvr.stages.policy.attention import Attend
from rlvr.stages.policy.lora import adapted_layers
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.thin_products import FEW_ROWS, KERNEL_ROWS, spare_rows

FAMILIES = {"LlamaModel", "MistralModel", "Qwen2Model", "Qwen3Model"}


def has_lean_pass(policy: Policy) -> bool:
    return (
        (policy.device.type, policy.dtype) == ("cpu", torch.float32)
        and type(policy.model.base_model).__name__ in FAMILIES
        and policy.config.hidden_act == "silu"
        and policy.can_pack(sys.maxsize)
        and not adapted_layers(policy.model)
    )


@contextmanager
def lean_llama(policy: Policy) -> Iterator[None]:
    """For `hidden_with`, without gradient. Any other model is left as it is."""
    body = policy.model.base_model
    if applies := has_lean_pass(policy):
        vars(body)["forward"] = partial(_forward, body, [_Layer(each) for each in body.layers])
    try:
        yield
    finally:
        if applies:
            del vars(body)["forward"]


class _Product:
    """A linear layer. Looking up a module's parts is slow, so these classes do it once."""

    def __init__(self, layer: nn.Linear) -> None:
        self._weight, self._bias, self._few = layer.weight, layer.bias, FEW_ROWS[type(layer)]
        self._own = partial(type(layer).forward, layer)

    def __call__(self, rows: Tensor) -> Tensor:
        count = rows.shape[0]
        if count > self._few:
            return self._own(rows)
        result = torch.mm(self._weight, (rows.contiguous() if count <= KERNEL_ROWS else rows).T).T
        return result if self._bias is None else result.add_(self._bias)


class _Norm:
    def __init__(self, norm: Any) -> None:
        self._settings = (norm.weight.shape, norm.weight, norm.variance_epsilon)

    def __call__(self, states: Tensor) -> Tensor:
        return rms_norm(states, *self._settings)


class _Layer:
    def __init__(self, layer: Any) -> None:
        self._attention, own, mlp = layer.self_attn, layer.self_attn, layer.mlp
        self._heads = [each.out_features // own.head_dim for each in (own.q_proj, own.k_proj)]
        self._head_norms = [_Norm(getattr(own, n)) for n in ("q_norm", "k_norm") if hasattr(own, n)]
        *self._qkv, self._out = map(_Product, (own.q_proj, own.k_proj, own.v_proj, own.o_proj))
        self._gate, self._up, self._down = map(
            _Product, (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self._first_norm = _Norm(layer.input_layernorm)
        self._second_norm = _Norm(layer.post_attention_layernorm)

    def add_to(self, states: Tensor, cos: Tensor, signed_sin: Tensor, attend: Attend) -> None:
        """`states` may have spare rows, after those that `cos` has."""
        count, spare = cos.shape[1], states.shape[0] - cos.shape[1]
        query, key, value = self._projected(self._first_norm(states), cos, signed_sin)
        attended = attend(self._attention, query, key, value, self._attention.scaling)
        attended = attended.reshape(count, -1)
        states += self._out(pad(attended, (0, 0, 0, spare)) if spare else attended)
        normed = self._second_norm(states)
        states += self._down(silu(self._gate(normed), inplace=True).mul_(self._up(normed)))

    def _projected(self, states: Tensor, cos: Tensor, signed_sin: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values. The first two are rotated together."""
        count, size = cos.shape[1], self._attention.head_dim
        together = torch.cat([product(states) for product in self._qkv], 1)[:count]
        heads = together.view(1, count, -1, size).transpose(1, 2)
        both, values = heads.split_with_sizes([sum(self._heads), self._heads[1]], 1)
        if self._head_norms:
            pairs = zip(self._head_norms, both.split_with_sizes(self._heads, 1), strict=True)
            both = torch.cat([norm(part) for norm, part in pairs], 1)
        rotated = (both * cos).addcmul_(both.roll(size // 2, -1), signed_sin)
        return *rotated.split_with_sizes(self._heads, 1), values


def _forward(
    body: Any,
    layers: list[_Layer],
    input_ids: Tensor,
    position_ids: Tensor,
    use_cache: bool,
    attend: Attend,
) -> tuple[Tensor]:
    count = input_ids.shape[1]
    is_thin = count <= FEW_ROWS[type(body.layers[0].mlp.up_proj)]
    states = pad(body.embed_tokens(input_ids[0]), (0, 0, 0, spare_rows(count) if is_thin else 0))
    cos, sin = body.rotary_emb(states, position_ids)
    first, second = sin.chunk(2, -1)
    signed_sin = torch.cat([-first, second], -1)
    for layer in layers:
        layer.add_to(states, cos, signed_sin, attend)
    return (body.norm(states[None, :count]),)
