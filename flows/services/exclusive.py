"""One pipeline run or comparison at a time in a workspace.

No limit is kept in Prefect's database: a killed run would go on holding its slot there.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from rlvr.flows.tracking.terminal import say

STAGES = ("prepare", "rollout", "verify", "advantage", "train", "evaluate", "report")
WORK = {"dvc": ("repro", "exp"), "rlvr": ("run", "update", *STAGES)}
"""Programs, and those of their commands that write to a workspace."""


@contextmanager
def exclusively(root: Path) -> Iterator[None]:
    """Wait for the workspace's turn. The kernel frees the lock however its holder dies."""
    lock = _workspace_lock(root)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say("waiting for another run to finish in this workspace")
        held = lock.acquire(poll_interval=1)
    with held:
        reported = None
        while other := _work_without_lock(root):
            if other != reported:
                say(f"waiting for {other} to finish in this workspace")
            reported = other
            time.sleep(1)
        yield


def is_idle(root: Path) -> bool:
    with suppress(Timeout), _workspace_lock(root).acquire(blocking=False):
        return _work_without_lock(root) is None
    return False


def _workspace_lock(root: Path) -> FileLock:
    return FileLock(root / ".rlvr" / "workspace.lock", fallback_to_soft=False)


def _work_without_lock(root: Path) -> str | None:
    """A bare `dvc repro` takes no lock, and nor does a stage that outlived a killed run."""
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
