"""One of several workers. It loads and keeps only its shard of the model."""

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from rlvr.stages.artifacts.checkpoints import POLICY
from rlvr.stages.errors import CompileError
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.compiling import OWN_ATTENTION
from rlvr.stages.policy.lora import ADAPTER, inject_adapters, load_adapter
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.rollout.engine import Completion, Engine, Key, Report, Request, Turn
from rlvr.stages.update.sharded import ShardedGroup
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker import advice
from rlvr.stages.worker.local import Worker


class ShardedWorker(Worker):
    """All workers get the same calls; only the requests to sample differ, and may be none."""

    group: ShardedGroup

    def __init__(
        self,
        params: Params,
        base: Path,
        checkpoint: Path | None,
        version: int,
        *,
        training: bool,
        code: UserCode | None = None,
    ) -> None:
        group = ShardedGroup()
        super().__init__(
            params, base, checkpoint, version, training=training, code=code, group=group
        )

    def _load_policy(self, device: torch.device, dtype: torch.dtype) -> Policy:
        """FSDP2 has to know the adapters, so they come at once. Untrained, they add zeros."""
        checkpoint, lora = self._checkpoint, self._params.model.lora
        folder = checkpoint / POLICY if checkpoint and not lora.rank else self._base
        model, rows = self.group.read_rows(folder, device, dtype, frozen=lora.rank > 0)
        self._sampled = self._adapted = _without_weights(model)
        if lora.rank:
            inject_adapters(model, lora, self._params.seed)
            self._adapted = _without_weights(model)
        if lora.rank and checkpoint:
            load_adapter(model, checkpoint / POLICY / ADAPTER)
            self._sampled = self._adapted
        return self.group.shard(model, rows, device, dtype)

    def _load_reference(self) -> Policy:
        device, dtype = self.policy.device, self.policy.dtype
        model, rows = self.group.read_rows(self._base, device, dtype, frozen=True)
        return self.group.shard(model.requires_grad_(False), rows, device, dtype)

    def _add_adapters(self) -> None:
        self._sampled = self._adapted
        if self.engine_name == "torch":
            self._engine = None

    def _stay_uncompiled(self, cause: str) -> None:
        if cause != OWN_ATTENTION:  # the others may have gone on, and be waiting for this one
            raise CompileError(advice.not_compiled(cause))
        super()._stay_uncompiled(cause)

    def _move_state(self, device: torch.device) -> None:
        if self._trainer:  # shards of weights stay, to be gathered from
            self._trainer.move_optimizer_state(device)

    def _torch_engine(self, policy: Policy) -> Engine:
        twin = policy.on(self._sampled.to(policy.device))
        return _GatheringEngine(super()._torch_engine(twin), twin, policy)


class _GatheringEngine:
    """Samples from a whole copy of the weights, so that no worker waits for another's tokens."""

    def __init__(self, engine: Engine, twin: Policy, sharded: Policy) -> None:
        self._engine, self._twin, self._sharded = engine, twin, sharded
        self._stale = True

    def sample(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        report: Report | None = None,
    ) -> list[Completion]:
        return self._gathered().sample(requests, max_tokens, temperature, report)

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        return self._gathered().advance(turns, playing, temperature)

    def _gathered(self) -> Engine:
        if self._stale:
            shards = _by_plain_name(self._sharded.model)
            for name, weight in _by_plain_name(self._twin.model).items():
                weight.data = full_tensor(shards[name])
            self._stale = False
        return self._engine

    def release(self) -> None:
        self._engine.release()
        for weight in self._twin.model.parameters():
            weight.data = weight.new_empty(0)
        self._stale = True

    def close(self) -> None:
        self._engine.close()


def _by_plain_name(model: Any) -> dict[str, Any]:
    return {name.replace(".base_layer.", "."): each for name, each in model.named_parameters()}


def _without_weights(model: Any) -> Any:
    stand_ins = {
        id(weight): torch.nn.Parameter(torch.empty(0), weight.requires_grad)
        for weight in model.parameters()
    }
    return copy.deepcopy(model, stand_ins)
