"""One of several workers. It holds the whole model until the first update, then only its shard."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch

from rlvr.stages.params.settings import Params
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.rollout.engine import Completion, Engine, Request
from rlvr.stages.update.sharded import ShardedGroup
from rlvr.stages.update.trainer import Trainer
from rlvr.stages.worker.local import Worker


class ShardedWorker(Worker):
    """All workers get the same calls; only the requests to sample differ, and may be none."""

    _group: ShardedGroup

    def __init__(
        self, params: Params, base: Path, checkpoint: Path | None, version: int, *, training: bool
    ) -> None:
        super().__init__(params, base, checkpoint, version, training=training, group=ShardedGroup())

    def _start_trainer(self) -> Trainer:
        if self.engine_name == "torch":  # vLLM gathers for itself, a layer at a time
            twin = _without_weights(self.policy)
            self._engine = _GatheringEngine(self._torch_engine(twin), twin, self.policy)
        self._group.shard(self.policy)
        return super()._start_trainer()

    def _load_reference(self) -> Policy:
        reference = super()._load_reference()
        self._group.shard(reference)
        return reference

    def _move_state(self, device: torch.device) -> None:
        if self._trainer:  # shards of weights stay, to be gathered from
            self._trainer.move_optimizer_state(device)
        else:
            super()._move_state(device)


class _GatheringEngine:
    """Samples from a whole copy of the weights, so that no worker waits for another's tokens."""

    def __init__(self, engine: Engine, twin: Policy, sharded: Policy) -> None:
        self._engine, self._twin, self._sharded = engine, twin, sharded
        self._stale = True

    def sample(
        self, requests: Sequence[Request], max_tokens: int, temperature: float
    ) -> list[Completion]:
        if self._stale:
            for name, shard in self._sharded.model.named_parameters():
                self._twin.model.get_parameter(name).data = full_tensor(shard)
            self._stale = False
        return self._engine.sample(requests, max_tokens, temperature)

    def release(self) -> None:
        self._engine.release()
        for weight in self._twin.model.parameters():
            weight.data = weight.new_empty(0)
        self._stale = True

    def close(self) -> None:
        self._engine.close()


def _without_weights(policy: Policy) -> Policy:
    stand_ins = {
        id(weight): torch.nn.Parameter(weight.new_empty(0), weight.requires_grad)
        for weight in policy.model.parameters()
    }
    return copy.deepcopy(policy, stand_ins)
