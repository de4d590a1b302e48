"""Incremental decoding of a set of branches, each with its own keys and values.

A branch is a distinct sequence so far. Decoders return hidden states, one row per branch.
In `advance`, branch i becomes the former branch parents[i] followed by tokens[i].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rlvr.stages.policy.attention import Attend, attention_for
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Pack, common_prefix

SHORTEST_TRUNK = 48
"""Below this, a second attention costs more than reading the tokens again for every row."""
TRUNK_BUDGETS = 4
"""Each pass over prompts computes the trunk again. It keeps no activations, so it can be larger."""


class SharingDecoder:
    """Keeps live branches in the first rows of one cache, and copies a row only when it moves.

    Prompts end in the same column, so that each step writes one column.
    """

    def __init__(self, policy: Policy, branches: int, max_tokens: int, budget: int) -> None:
        self._policy, self._budget = policy, budget
        self._capacity, self._max_tokens = branches, max_tokens
        self._trunk = 0
        """How many of each prompt's first tokens are not in its row."""
        self._cache: dict[torch.nn.Module, list[Tensor]] = {}
        """For each layer, keys and values as [rows, heads, columns, head size]."""

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        longest = max(map(len, prompts))
        self._column = longest - self._trunk
        self._padding = [longest - len(prompt) for prompt in prompts]
        states = self._prefill(dict(enumerate(prompts)))
        return torch.stack([states[row] for row in range(len(prompts))])

    def advance(self, parents: list[int], tokens: list[int]) -> Tensor:
        moved = [row for row, parent in enumerate(parents) if row != parent]
        if moved:
            targets = self._policy.tensor(moved)
            sources = self._policy.tensor([parents[row] for row in moved])
            for pair in self._cache.values():
                for cache in pair:
                    filled = cache[:, :, : self._column]
                    filled.index_copy_(0, targets, filled.index_select(0, sources))
        self._padding = [self._padding[parent] for parent in parents]
        positions = [self._trunk + self._column - padding for padding in self._padding]
        self._column += 1
        return self._policy.hidden_with(self._stepping(), tokens, positions)

    def _prefill(self, prompts: dict[int, list[int]]) -> dict[int, Tensor]:
        """By row, the state after its prompt."""
        rows = list(prompts)
        states: dict[int, Tensor] = {}
        for pack in self._policy.pack(list(prompts.values()), self._budget):
            pack.members = [rows[member] for member in pack.members]
            hidden = self._policy.hidden_with(self._recording(pack), pack.tokens, pack.positions)
            last = hidden[[int(path[-1]) for path in pack.paths]]
            states.update(zip(pack.members, last, strict=True))
        return states

    def _recording(self, pack: Pack) -> Attend:
        attend = attention_for(pack, self._policy.device, self._policy.dtype)
        rows = self._policy.tensor(pack.members)
        # Padding holds copies of node 0: masked out, but finite.
        own = [path[self._trunk :] for path in pack.paths]
        nodes = self._policy.tensor(np.stack([np.pad(p, (self._column - len(p), 0)) for p in own]))

        def record(
            layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            for cache, new in zip(self._caches(layer, key, value), (key, value), strict=True):
                cache[rows, :, : self._column] = new[0][:, nodes].transpose(0, 1).to(cache.dtype)
            return attend(layer, query, key, value, scale)

        return record

    def _caches(self, layer: torch.nn.Module, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer not in self._cache:
            self._cache[layer] = [self._allocate(key), self._allocate(value)]
        return self._cache[layer]

    def _allocate(self, like: Tensor) -> Tensor:
        shape = (self._capacity, like.shape[1], self._column + self._max_tokens, like.shape[3])
        return like.new_empty(shape, dtype=self._policy.dtype)

    def _stepping(self) -> Attend:
        rows, columns, mask = len(self._padding), self._column, None
        if any(self._padding):
            first = self._policy.tensor(self._padding).view(rows, 1, 1, 1)
            mask = torch.where(torch.arange(columns, device=first.device) < first, -torch.inf, 0.0)

        def step(
            layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            keys, values = (cache[:rows, :, :columns] for cache in self._cache[layer])
            keys[:, :, -1], values[:, :, -1] = key[0].transpose(0, 1), value[0].transpose(0, 1)
            # Query heads that share a key head pose as several queries, so no key is repeated.
            grouped = query[0].transpose(0, 1).reshape(rows, keys.shape[1], -1, keys.shape[3])
            result = self._attend(layer, grouped, (keys, values), mask, scale)
            return result.reshape(1, rows, query.shape[1], -1)

        return step

    def _attend(
        self,
        layer: torch.nn.Module,
        queries: Tensor,
        cached: tuple[Tensor, Tensor],
        mask: Tensor | None,
        scale: float | None,
    ) -> Tensor:
        return scaled_dot_product_attention(queries, *cached, mask, scale=scale)


class TrunkDecoder(SharingDecoder):
    """Holds and reads once the `trunk` tokens that all prompts begin with, such as examples."""

    def __init__(
        self, policy: Policy, branches: int, max_tokens: int, budget: int, trunk: int
    ) -> None:
        super().__init__(policy, branches, max_tokens, TRUNK_BUDGETS * budget)
        self._trunk = trunk
        self._shared: dict[torch.nn.Module, list[Tensor]] = {}
        """For each layer, the trunk's keys and values as [1, heads, trunk, head size]."""

    def _recording(self, pack: Pack) -> Attend:
        attend = super()._recording(pack)

        def record(
            layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            if layer not in self._shared:  # a pack's first nodes are its first member's
                self._shared[layer] = [each[:, :, : self._trunk].clone() for each in (key, value)]
            return attend(layer, query, key, value, scale)

        return record

    def _attend(
        self,
        layer: torch.nn.Module,
        queries: Tensor,
        cached: tuple[Tensor, Tensor],
        mask: Tensor | None,
        scale: float | None,
    ) -> Tensor:
        """Attention over each part, mixed by the parts' shares of the softmax's total."""
        # Unlike the public function, its kernel also returns the logarithm of that total.
        attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
        own, own_total = attention(queries, *cached, attn_mask=mask, scale=scale)
        rows, heads, _, size = queries.shape
        together = queries.transpose(0, 1).reshape(1, heads, -1, size)
        shared, total = attention(together, *self._shared[layer], scale=scale)
        share = (total.reshape(heads, rows, -1).transpose(0, 1) - own_total).sigmoid_()
        mixed: Tensor = own.lerp_(
            shared.reshape(heads, rows, -1, size).transpose(0, 1), share[..., None]
        )
        return mixed


def trunk_length(policy: Policy, prompts: Sequence[list[int]], longest: int) -> int:
    """For a `TrunkDecoder`, or 0 where none suits sequences of up to `longest` tokens."""
    on_cpu_in_fp32 = (policy.device.type, policy.dtype) == ("cpu", torch.float32)
    if not (prompts and on_cpu_in_fp32 and policy.can_pack(longest)):
        return 0
    length = common_prefix(np.array(min(prompts)), np.array(max(prompts)))
    return length if length >= SHORTEST_TRUNK else 0


class PlainDecoder:
    """The model's own attention and cache. It takes one prompt, so nothing is padded."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._state: dict[str, Any] = {}

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        return self._forward(prompts)

    def advance(self, parents: list[int], tokens: list[int]) -> Tensor:
        for cache in self._state.values():
            cache.reorder_cache(self._policy.tensor(parents))
        return self._forward([[token] for token in tokens])

    def _forward(self, rows: Sequence[list[int]]) -> Tensor:
        body, tokens = self._policy.model.base_model, self._policy.tensor(rows)
        output = self._policy.own_forward(body, input_ids=tokens, use_cache=True, **self._state)
        self._state = {n: output[n] for n in ("past_key_values", "cache_params") if n in output}
        hidden: Tensor = output[0][:, -1]
        return hidden
