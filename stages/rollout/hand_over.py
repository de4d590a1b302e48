"""Giving vLLM the trainer's weights, and proving that it has them.

Log-probs cannot tell in bf16, where a stale engine differs from the trainer no more than a fresh
one does. So every reload has to overwrite weights that were filled with NaN, and checksums tie
what the engine holds to what the trainer holds.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed

from rlvr.stages.errors import EngineError
from rlvr.stages.policy.lora import adapted_layers, base_weights, merged_weights
from rlvr.stages.policy.saving import as_in_a_checkpoint
from rlvr.stages.rollout.checksums import checksums
from rlvr.stages.rollout.vllm_adapter import VllmAdapter, random_factors, trained_factors
from rlvr.stages.rollout.vllm_tensors import VllmTensors


class HandOver:
    def __init__(self, llm: Any, model: Any, dtype: torch.dtype, device: torch.device) -> None:
        self._model, self._checksums = model, partial(checksums, dtype=dtype, device=device)
        self._tensors, self.adapter = VllmTensors(llm, dtype), VllmAdapter(llm, dtype)
        self.merges = True
        """Whether adapters, if there are any, are merged into the weights."""
        self._comparable: set[str] = set()
        """The trainer's matrices that vLLM keeps by themselves, and so with the same checksum."""
        self._sent: dict[str, int] = {}

    def prove(self, adapter_rank: int) -> None:
        """Find a reload that replaces every tensor, and whether an adapter arrives whole."""
        if skipped := self._replace():
            self._tensors.write_directly(skipped)
            self._reload()
        self._comparable = self._found(self._weights())
        if not self._comparable:
            raise EngineError("after a reload, none of its weights equals the trainer's.")
        if adapter_rank:
            self._try_adapter(random_factors(self._model, adapter_rank))

    def send(self) -> None:
        self._reload()
        self.adapter.replace(self._factors())
        self._sent = {}

    def check(self) -> None:
        """That the engine holds what it was sent, and that this is the trainer's present policy."""
        held = self._tensors.checksums()
        self._sent = self._sent or held
        if changed := [name for name in held if held[name] != self._sent[name]]:
            raise EngineError(f"{_some(changed)} changed inside the engine.")
        weights = [*self._factors().items()], self._weights()
        wanted = (item for part in weights for item in part if item[0] in self._comparable)
        values, expected = set(held.values()), self._checksums(wanted)
        if stale := [name for name, value in expected.items() if value not in values]:
            raise EngineError(f"it holds another version of {_some(stale)} than the trainer.")

    def _reload(self) -> None:
        if skipped := self._replace():
            raise EngineError(f"a reload does not replace {_some(skipped)}.")

    def _replace(self) -> list[str]:
        skipped = self._tensors.replace(as_in_a_checkpoint(self._model, self._weights()))
        return sorted(set().union(*_of_all_workers(skipped)))

    def _try_adapter(self, factors: dict[str, Tensor]) -> None:
        """vLLM passes over layers that it cannot place. Of each, one factor is never divided."""
        try:
            self.adapter.replace(factors)
        except ValueError:  # it names a layer that vLLM cannot adapt
            return
        found = self._found(factors.items())
        arrived = {name.partition(".lora_")[0] for name in found}
        self.merges = arrived != {name.partition(".lora_")[0] for name in factors}
        self._comparable |= found

    def _found(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        """Norms start out all alike, so only matrices can be told apart."""
        sums = self._checksums(item for item in weights if item[1].ndim > 1)
        held = set(self._tensors.checksums().values()) - {0}
        return set.intersection(*_of_all_workers(name for name in sums if sums[name] in held))

    def _weights(self) -> Iterable[tuple[str, Tensor]]:
        merging = self.merges and adapted_layers(self._model)
        return merged_weights(self._model) if merging else base_weights(self._model)

    def _factors(self) -> dict[str, Tensor]:
        return {} if self.merges else trained_factors(self._model)


def _of_all_workers(names: Iterable[str]) -> list[set[str]]:
    """They gather weights together, so they have to decide alike."""
    everyone: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(everyone, set(names))
    return everyone


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
