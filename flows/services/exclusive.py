"""One pipeline run or comparison at a time in a workspace.

No limit is kept in Prefect's database: a killed run would go on holding its slot there.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO

import psutil

from rlvr.flows.tracking.terminal import say

STAGES = ("prepare", "rollout", "verify", "advantage", "train", "evaluate", "report")
WORK = {"dvc": ("repro", "exp"), "rlvr": ("run", "update", *STAGES)}
"""Programs, and those of their commands that write to a workspace."""


@contextmanager
def exclusively(root: Path) -> Iterator[None]:
    """Wait for the workspace's turn. The kernel frees the lock however its holder dies."""
    with _lock_file(root) as lock:
        told = None
        while other := _obstacle(root, lock):
            if other != told:
                say(f"waiting for {other} to finish in this workspace")
            told = other
            time.sleep(1)
        yield


def is_idle(root: Path) -> bool:
    with _lock_file(root) as lock:
        return _obstacle(root, lock) is None


def _lock_file(root: Path) -> IO[str]:
    (root / ".rlvr").mkdir(exist_ok=True)
    return (root / ".rlvr" / "workspace.lock").open("w")


def _obstacle(root: Path, lock: IO[str]) -> str | None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return "another run"
    # A bare `dvc repro` knows nothing of the lock, and nor does a stage that outlived a killed run.
    ours = {psutil.Process(), *psutil.Process().parents()}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            work = process not in ours and _work(process.cmdline())
            if work and _works_in(root.resolve(), Path(process.cwd())):
                return f"`{work}` (process {process.pid})"
    return None


def _work(words: list[str]) -> str | None:
    for word, command in pairwise(words[:5]):
        if command in WORK.get(Path(word).name, ()):
            return f"{Path(word).name} {command}"
    return None


def _works_in(root: Path, folder: Path) -> bool:
    return folder == root or folder.is_relative_to(root / ".dvc")
