"""What runs inside a Ray actor: it joins the others in a process group, then is a worker."""

import os
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker.network import node_variables

if TYPE_CHECKING:
    from rlvr.stages.worker.parcels import Piece

PATIENCE = timedelta(minutes=30)
"""For a peer that is slow. The driver notices a dead one at once."""


class Actor:
    """torch is imported only after `configure`, because it reads the environment on import."""

    def configure(self, defaults: dict[str, str], threads: int | None) -> tuple[str, int]:
        """Returns this process's host and id."""
        import ray

        self._host = ray.util.get_node_ip_address()
        os.environ.update(node_variables(self._host) | defaults | dict(os.environ))
        if threads:
            os.environ["OMP_NUM_THREADS"] = str(threads)
        return self._host, os.getpid()

    def start(
        self,
        rank: int,
        size: int,
        meeting: Path,
        params: Params,
        base: Path,
        checkpoint: Path | None,
        version: int,
        code: UserCode | None,
        training: bool,
    ) -> tuple[str, int, int | None]:
        """Returns the engine's name, how many workers make one, and the context length."""
        from rlvr.stages.worker.local import Worker
        from rlvr.stages.worker.sharded import ShardedWorker

        for folder in (meeting.parent, base, checkpoint or base):
            if not folder.is_dir():
                raise UserError(
                    f"The worker on {self._host} does not see {folder}. With several nodes, the "
                    "workspace, train.journal and the model (HF_HOME) need storage that all of "
                    "them mount at the same path."
                )
        if size > 1:
            self._join(rank, size, meeting, params)
        kind = ShardedWorker if size > 1 else Worker
        self._worker = kind(params, base, checkpoint, version, training=training, code=code)
        return self._worker.engine_name, self._worker.tensor_parallel, self._worker.context_length

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of this class, or else of the worker."""
        return getattr(self if hasattr(self, method) else self._worker, method)(*arguments)

    def count_parcels(self) -> int:
        from rlvr.stages.worker import parcels

        return len(parcels.contents(self._worker.trained_weights()))

    def pack(self, number: int) -> "list[Piece]":
        from rlvr.stages.worker import parcels

        return parcels.pack(self._worker.trained_weights(), number, self._worker.group)

    def unpack(self, parcel: "list[Piece]", version: int) -> None:
        from rlvr.stages.worker import parcels

        parcels.unpack(parcel, self._worker.trained_weights(), self._worker.group)
        self._worker.version = version

    def checksums(self) -> dict[str, int]:
        import torch

        from rlvr.stages.rollout.checksums import checksums

        return checksums(self._worker.trained_weights().items(), torch.float32)

    def _join(self, rank: int, size: int, meeting: Path, params: Params) -> None:
        from torch import distributed

        from rlvr.stages.policy.devices import choose_device

        # torch's TCP store would listen on every interface, and ask DNS about its clients.
        store = distributed.FileStore(str(meeting), size)  # type: ignore[attr-defined]
        store.set_timeout(PATIENCE)
        # vLLM joins this group, and learns of it from the variables that torchrun would set. Ray
        # shows each actor one GPU, so the local rank is always 0.
        place = {"RANK": rank, "LOCAL_RANK": 0, "WORLD_SIZE": size}
        os.environ.update({name: str(value) for name, value in place.items()})
        backend = "nccl" if choose_device(params.compute.device).type == "cuda" else "gloo"
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=size, timeout=PATIENCE
        )
