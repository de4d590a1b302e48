"""The limits that the kernel cannot enforce on a cell, and the wait for its end."""

import os
import select
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from .spawner import Spawner
from .terms import FILE_BYTES, MAX_FILES, MAX_THREADS, Status

_INTERVAL = 0.02


class Watch:
    """Looks over the cells of one run."""

    def __init__(self, spawners: list[Spawner], scratch: str, timeout: float) -> None:
        self._spawners = spawners
        self._scratch = scratch
        # Only a backstop for a program that sleeps or blocks: CPU time is the real limit.
        self._deadline = time.monotonic() + 3 * timeout
        self._queued: dict[int, float] = {}

    def until_end(self, spawner: Spawner) -> Status | None:
        """Returns when that spawner's cell ends, or early with the limit that has been broken."""
        while True:
            ready = select.select([spawner, sys.stdin], [], [], _INTERVAL)[0]
            if sys.stdin in ready:  # The grader sends nothing during a job, so it has gone.
                sys.exit()
            if self._scratch_is_overfull():
                return "limit"
            if ready:
                return None
            if broken := self._look_at_cells():
                return broken

    def _look_at_cells(self) -> Status | None:
        for pid in filter(None, (spawner.cell for spawner in self._spawners)):
            with suppress(OSError):  # It has just ended, or there is no /proc.
                threads = list(Path(f"/proc/{pid}/task").iterdir())
                if len(threads) > MAX_THREADS:
                    return "limit"
                self._queued[pid] = max([self._queued.get(pid, 0), *map(_seconds_queued, threads)])
        # Time spent waiting for a core is the machine's doing, not the program's.
        return "timeout" if time.monotonic() - sum(self._queued.values()) > self._deadline else None

    def _scratch_is_overfull(self) -> bool:
        size = 0
        with os.scandir(self._scratch) as entries:
            for count, entry in enumerate(entries, 1):
                with suppress(FileNotFoundError):
                    size += entry.stat(follow_symlinks=False).st_size
                if count > MAX_FILES or size > FILE_BYTES:
                    return True
        return False


def _seconds_queued(thread: Path) -> float:
    return int((thread / "schedstat").read_text().split()[1]) / 1e9


def empty_folder(folder: str) -> None:
    for path in Path(folder).iterdir():
        if path.is_dir() and not path.is_symlink():  # Only an unconfined program can make one.
            shutil.rmtree(path)
        else:
            path.unlink()
