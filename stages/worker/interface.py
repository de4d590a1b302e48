"""What flows ask of a worker, whether it lives in this process or is several Ray actors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from rlvr.stages.hidden_imports import hidden
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Completion
from rlvr.stages.rollout.stage import Sampler
from rlvr.stages.update.batch import Sample


class AnyWorker(Sampler, Protocol):
    """`local.Worker` documents each method."""

    @property
    def engine_name(self) -> str: ...

    def update(
        self, samples: Sequence[Sample], iteration: int, mismatch_weights: bool, witness: Sample
    ) -> dict[str, float]: ...

    def save(self, folder: Path) -> None: ...

    def save_policy(self, folder: Path) -> None: ...

    def checkpoint_bytes(self) -> int: ...

    def machine(self) -> dict[str, str | int]: ...

    def engine_advice(self) -> str | None: ...

    def close(self) -> None: ...


def start_worker(
    params: Params,
    base: Path,
    checkpoint: Path | None = None,
    *,
    training: bool = False,
    shared: Path = Path(),
) -> AnyWorker:
    """As many workers as `cluster` asks for, acting as one. All nodes must see `shared`."""
    if params.cluster.workers == 1 and not params.cluster.address:
        # MLflow installs it, and transformers would import it for assisted generation: a second.
        with hidden("sklearn"):
            from rlvr.stages.worker.local import Worker

        return Worker(params, base, checkpoint, training=training)
    from rlvr.stages.worker.cluster import Cluster

    return Cluster(params, base, checkpoint, training, shared)


def response_text(tokenizer: Any, completion: Completion) -> str:
    """Special tokens stay, as some models' think tags are special; the stop token goes."""
    tokens = completion.token_ids[: -1 if completion.finished else None]
    text: str = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
    return text
