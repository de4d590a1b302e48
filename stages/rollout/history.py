"""The torch engine's keys and values of episodes' earlier turns, so that none is computed again.

A slot holds one token's. Episodes that agree so far share slots, as branches share rows.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.policy.attention import Attend, padded_attention
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Indices, Pack
from rlvr.stages.rollout.decoders import SharingDecoder
from rlvr.stages.rollout.engine import Key

NOWHERE = 0
"""The slot of padding, and of a token for which there was no room."""


class History:
    def __init__(self, capacity: int) -> None:
        """Past `capacity` tokens nothing more is kept, and a later turn computes what is not."""
        self.paths: dict[Key, Indices] = {}
        """For each episode, the slots of its first so many tokens."""
        self.layers: dict[torch.nn.Module, list[Tensor]] = {}
        """Keys and values as [slots, heads, head size]."""
        self._slots = capacity + 1
        self._free: Indices = np.arange(0)

    def keep_only(self, playing: Collection[Key]) -> None:
        self.paths = {key: self.paths[key] for key in playing if key in self.paths}
        is_free = np.arange(self._slots) != NOWHERE
        for path in self.paths.values():
            is_free[path] = False
        self._free = np.flatnonzero(is_free)

    def reserve(self, count: int) -> Indices:
        taken, self._free = self._free[:count], self._free[count:]
        return np.pad(taken, (0, count - len(taken)), constant_values=NOWHERE)

    def keeping(self, attend: Attend, slots: Indices, policy: Policy) -> Attend:
        """`attend`, which also puts its tokens' keys and values in those slots."""
        places = policy.tensor(slots)

        def keep(
            layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            if layer not in self.layers:
                self.layers[layer] = [self._allocate(each, policy.dtype) for each in (key, value)]
            for kept, new in zip(self.layers[layer], (key, value), strict=True):
                kept.index_copy_(0, places, new[0].transpose(0, 1).to(kept.dtype))
            return attend(layer, query, key, value, scale)

        return keep

    def _allocate(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        kept = like.new_empty((self._slots, like.shape[1], like.shape[3]), dtype=dtype)
        kept[NOWHERE] = 0  # masked out, but it has to be finite
        return kept


class ResumingDecoder(SharingDecoder):
    """Starts each branch from what the history has of its episode, and adds all that is new."""

    def __init__(
        self,
        policy: Policy,
        branches: int,
        max_tokens: int,
        budget: int,
        history: History,
        episodes: Sequence[Key],
    ) -> None:
        """`episodes` has one for each prompt that `start` will get."""
        super().__init__(policy, branches, max_tokens, budget)
        self._history = history
        self._slots: Indices = np.arange(0)
        """[rows, columns]: where the history has each token of the cache."""
        self._pasts = [history.paths.get(key, np.arange(0)) for key in episodes]

    def path(self, row: int) -> Indices:
        slots = self._slots[row, self._padding[row] : self._column]
        return np.array(slots[: np.append(slots == NOWHERE, True).argmax()])

    def advance(self, parents: list[int], tokens: list[int]) -> Tensor:
        self._slots = self._slots[parents]
        self._slots[:, self._column] = self._history.reserve(len(parents))
        return super().advance(parents, tokens)

    def _prefill(self, prompts: dict[int, list[int]]) -> dict[int, Tensor]:
        self._slots = np.full((len(prompts), self._column + self._max_tokens), NOWHERE)
        new = {row: ids[len(self._pasts[row]) :] for row, ids in prompts.items()}
        states = super()._prefill({r: ids for r, ids in new.items() if not len(self._pasts[r])})
        for rows in self._chunks({row: ids for row, ids in new.items() if row not in states}):
            states.update(zip(rows, self._resume(rows, [new[row] for row in rows]), strict=True))
        return states

    def _recording(self, pack: Pack) -> Attend:
        slots = self._history.reserve(pack.nodes)
        for row, path in zip(pack.members, pack.paths, strict=True):
            self._slots[row, self._padding[row] : self._column] = slots[path]
        return self._history.keeping(super()._recording(pack), slots, self._policy)

    def _stepping(self) -> Attend:
        slots = self._slots[:, self._column - 1]
        return self._history.keeping(super()._stepping(), slots, self._policy)

    def _chunks(self, new: dict[int, list[int]]) -> Iterator[list[int]]:
        """Rows whose new tokens fit the budget, once they are padded to the most."""
        waiting = sorted(new, key=lambda row: -len(new[row]))
        while waiting:
            size = max(1, self._budget // len(new[waiting[0]]))
            yield waiting[:size]
            del waiting[:size]

    def _resume(self, rows: list[int], new: list[list[int]]) -> Tensor:
        """The state after each row's `new` tokens, which end in the same column."""
        counts = np.array(list(map(len, new)))
        for row in rows:
            self._slots[row, self._padding[row] :][: len(self._pasts[row])] = self._pasts[row]
        owners = np.repeat(rows, counts)
        columns = np.concatenate([np.arange(self._column - n, self._column) for n in counts])
        attend = self._resuming(rows, counts, owners, columns)
        self._slots[owners, columns] = slots = self._history.reserve(len(owners))
        hidden = self._policy.hidden_with(
            self._history.keeping(attend, slots, self._policy),
            np.concatenate(new),
            columns - np.array(self._padding)[owners],
        )
        return hidden[self._policy.tensor(counts.cumsum() - 1)]

    def _resuming(
        self, rows: list[int], counts: Indices, owners: Indices, columns: Indices
    ) -> Attend:
        """New tokens lie end to end. For attention they are padded to [rows, the most of them]."""
        tensor, end, widest = self._policy.tensor, self._column, int(counts.max())
        own, past = tensor(rows), tensor(self._slots[rows, :end])
        new_rows, new_columns = tensor(owners), tensor(columns)
        back = np.minimum(np.arange(widest)[::-1], counts[:, None] - 1)  # padding repeats the first
        picks = tensor(counts.cumsum()[:, None] - 1 - back)
        places = tensor(np.repeat(np.arange(len(rows)), counts) * widest + columns - end + widest)
        keys_at = torch.arange(end, device=own.device)
        first, last = tensor(self._padding)[own, None, None], tensor(end - 1 - back)[..., None]
        visible = (keys_at >= first) & (keys_at <= last)
        mask = torch.where(visible[:, None], 0.0, -torch.inf).to(self._policy.dtype)

        def resume(
            layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            caches = self._caches(layer, key, value)
            for cache, kept, new in zip(
                caches, self._history.layers[layer], (key, value), strict=True
            ):
                cache[own, :, :end] = kept[past].transpose(1, 2)
                cache[new_rows, :, new_columns] = new[0].transpose(0, 1).to(cache.dtype)
            keys, values = (cache[own, :, :end] for cache in caches)
            queries = query[0][:, picks].transpose(0, 1)
            result = padded_attention(queries, keys, values, mask, scale)
            return result.index_select(0, places)[None]

        return resume
