"""Starting a worker: in this process, or as several Ray actors."""

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from rlvr.stages.errors import VllmError
from rlvr.stages.hidden_imports import hidden
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.learner import Learner
from rlvr.stages.user_code import UserCode


class AnyWorker(Sampler, Learner, Protocol):
    """Sampler and learner, on the same devices or each on its own."""

    def start_engine(self) -> str | None:
        """Raises EngineError if the engine fails its trial. Returns a warning, if one is due."""

    def check_engine(self, samples: Sequence[Sample], iteration: int) -> None:
        """That these, which it has just drawn, have the log-probs that a trainer gives them."""

    def close(self) -> None: ...


def start_sampler(
    params: Params, start: Callable[[Params], AnyWorker], warn: Callable[[str | None], None]
) -> AnyWorker:
    """A worker whose engine has passed its trial. Under `auto`, torch stands in for vLLM."""
    try:
        return _with_engine(start(params), warn)
    except VllmError as error:
        if params.rollout.engine != "auto":
            raise
        warn(f"{error} This run goes on with that engine, which is slower.")
    gc.collect()  # the first worker's weights
    return _with_engine(start(params.changed("rollout", engine="torch")), warn)


def _with_engine(worker: AnyWorker, warn: Callable[[str | None], None]) -> AnyWorker:
    try:
        warn(worker.start_engine())
    except BaseException:
        worker.close()
        raise
    return worker


def start_worker(
    params: Params,
    base: Path,
    checkpoint: Path | None = None,
    version: int = 0,
    *,
    training: bool = False,
    shared: Path = Path(),
    code: UserCode | None = None,
) -> AnyWorker:
    """As many workers as `cluster` asks for, acting as one. All nodes must see `shared`."""
    if params.cluster.size == 1 and not params.cluster.address:
        # MLflow installs it, and transformers would import it for assisted generation: a second.
        with hidden("sklearn"):
            from rlvr.stages.worker.local import Worker

        return Worker(params, base, checkpoint, version, training=training, code=code)
    from rlvr.stages.worker.cluster import Cluster

    return Cluster(params, base, checkpoint, version, training, shared, code)
