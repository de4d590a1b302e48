"""Starting a worker: in this process, or as several Ray actors."""

from pathlib import Path
from typing import Protocol

from rlvr.stages.hidden_imports import hidden
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.update.learner import Learner


class AnyWorker(Sampler, Learner, Protocol):
    """Sampler and learner on the same devices."""

    def close(self) -> None: ...


def start_worker(
    params: Params,
    base: Path,
    checkpoint: Path | None = None,
    version: int = 0,
    *,
    training: bool = False,
    shared: Path = Path(),
) -> AnyWorker:
    """As many workers as `cluster` asks for, acting as one. All nodes must see `shared`."""
    if params.cluster.workers == 1 and not params.cluster.address:
        # MLflow installs it, and transformers would import it for assisted generation: a second.
        with hidden("sklearn"):
            from rlvr.stages.worker.local import Worker

        return Worker(params, base, checkpoint, version, training=training)
    from rlvr.stages.worker.cluster import Cluster

    return Cluster(params, base, checkpoint, version, training, shared)
