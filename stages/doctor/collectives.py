"""A process for each GPU, or two on a CPU: they load shards, and add up one gradient with FSDP2."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import distributed, multiprocessing
from transformers.utils import logging

from rlvr.stages.doctor.findings import Fault
from rlvr.stages.doctor.machine import usable_device
from rlvr.stages.doctor.trainer import FP32_TOLERANCE, relative_error, take_gradient
from rlvr.stages.doctor.workload import padded_backward, plain_settings, random_groups, random_model
from rlvr.stages.errors import cause_of
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.sharded import ShardedGroup
from rlvr.stages.worker.network import ONE_HOST

PATIENCE_SECONDS = 180
BUDGET = 256
REMEDY = (
    "Check GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME, give a container --ipc host, or try "
    "NCCL_P2P_DISABLE=1."
)


def collectives() -> str:
    kind = usable_device().type
    size, backend = (torch.cuda.device_count(), "nccl") if kind == "cuda" else (2, "gloo")
    logging.disable_progress_bar()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        random_model(torch.device("cpu")).save_pretrained(folder)
        _run_all(size, backend, kind, folder)
        error = float((folder / "error").read_text())
    words = f"{size} over {backend}: FSDP2's gradient is within {error:.1e} of the plain one"
    if not error <= FP32_TOLERANCE:
        raise Fault(f"The workers' sum is wrong by {error:.1e}. {REMEDY}")
    return words


def _run_all(size: int, backend: str, kind: str, folder: Path) -> None:
    spawn = multiprocessing.get_context("spawn")
    given = [(rank, size, backend, kind, folder) for rank in range(size)]
    workers = [spawn.Process(target=_work, args=each, daemon=True) for each in given]
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        for worker in workers:
            worker.start()
        while (codes := {worker.exitcode for worker in workers}) != {0}:
            if failed := codes - {0, None}:
                said = (file.read_text() for file in folder.glob("*.fault"))
                cause = next(said, f"status {failed.pop()}")
                raise Fault(f"A worker failed over {backend} ({cause}). {REMEDY}")
            if time.monotonic() > deadline:
                raise Fault(f"The workers hang over {backend}. {REMEDY}")
            time.sleep(0.1)
    finally:
        for worker in filter(lambda each: each.pid, workers):
            worker.kill()
            worker.join()


def _work(rank: int, size: int, backend: str, kind: str, folder: Path) -> None:
    try:
        os.environ.update(ONE_HOST | dict(os.environ))
        torch.set_num_threads(1)
        if kind == "cuda":
            torch.cuda.set_device(rank)
        store = distributed.FileStore(str(folder / "store"), size)  # type: ignore[attr-defined]
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
        error = _gradient_error(folder, torch.device(kind))
        if rank == 0:
            (folder / "error").write_text(str(error))
        distributed.destroy_process_group()
    except Exception as error:
        (folder / f"{rank}.fault").write_text(cause_of(error))
        os._exit(1)  # without waiting for the others, and without a traceback


def _gradient_error(folder: Path, device: torch.device) -> float:
    plain, group = random_model(torch.device("cpu")).to(device), ShardedGroup()
    samples = random_groups(plain, 2, 16, 32)
    padded_backward(plain, samples, torch.float32, BUDGET)
    rows = group.read_rows(folder, device, torch.float32, frozen=False)
    policy = group.shard(*rows, device, torch.float32)
    Minibatch(policy, samples, plain_settings(), BUDGET, group=group).backward()
    return relative_error(take_gradient(policy.model), take_gradient(plain))
