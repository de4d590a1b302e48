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
from rlvr.stages.policy.packing import Pack


class SharingDecoder:
    """Keeps live branches in the first rows of one cache, and copies a row only when it moves.

    Prompts end in the same column, so that each step writes one column.
    """

    def __init__(self, policy: Policy, branches: int, max_tokens: int, budget: int) -> None:
        self._policy, self._budget = policy, budget
        self._capacity, self._max_tokens = branches, max_tokens
        self._cache: dict[torch.nn.Module, list[Tensor]] = {}
        """For each layer, keys and values as [rows, heads, columns, head size]."""

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        self._column = max(map(len, prompts))
        self._padding = [self._column - len(prompt) for prompt in prompts]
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
        positions = [self._column - padding for padding in self._padding]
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
        nodes = self._policy.tensor(
            np.stack([np.pad(p, (self._column - len(p), 0)) for p in pack.paths])
        )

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
            result = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
            return result.reshape(1, rows, query.shape[1], -1)

        return step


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
