"""A run's working folder. Its stored rollouts are a write-ahead log for the weights.

run.json                      what the run is, and the software that made it
rollouts/ rewards/ advantages/ summaries/ evaluations/     numbered by iteration
checkpoints/0005/             the last few
snapshots/0010/  best/0015/   laid out alike, but they stay, and may lack the optimizer state
policies/0020/                a policy that format 1 adopted without that state
results/0020.json             the published policy's evaluation
waits.json                    with cluster.samplers, how long each side waited
questions.parquet             the training problems' ids, prompts and gold answers, for people
code/                         the user's files, as the run used them
set-aside-1/                  what followed from rollouts that have been replaced
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from rlvr.stages.artifacts.atomic import read_json, remove
from rlvr.stages.artifacts.checkpoints import OPTIMISER, POLICY, checkpoint_fault
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.folders import make_folder
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import UserError

TABLES = ("rollouts", "rewards", "advantages")
KEPT = ("checkpoints", "snapshots", "best")
NUMBERED = (*TABLES, "summaries", "evaluations", *KEPT)
"""The folders whose entries depend on nothing after their own iteration."""


class BusyError(UserError):
    """Another process holds the journal."""


@dataclass(frozen=True)
class Journal:
    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def record(self) -> Path:
        return self.folder / "run.json"

    @property
    def questions(self) -> Path:
        return self.folder / "questions.parquet"

    @property
    def dropped_marker(self) -> Path:
        """Says that the user dropped this journal, so published files must not bring it back."""
        return self.folder.with_suffix(".dropped")

    def files(self, iteration: int) -> IterationFiles:
        return IterationFiles(self.folder, iteration)

    def evaluation(self, iteration: int) -> Path:
        return self.folder / "evaluations" / f"{iteration:04}"

    def checkpoint(self, iteration: int) -> Path:
        return self.folder / "checkpoints" / f"{iteration:04}"

    def snapshot(self, iteration: int) -> Path:
        return self.folder / "snapshots" / f"{iteration:04}"

    def best(self, iteration: int) -> Path:
        return self.folder / "best" / f"{iteration:04}"

    def result(self, iteration: int) -> Path:
        return self.folder / "results" / f"{iteration:04}.json"

    def kept(self, iteration: int) -> list[Path]:
        """The checkpoints and snapshots that hold its policy, whole or not."""
        return [path for name in KEPT if (path := self.folder / name / f"{iteration:04}").exists()]

    def saved(self, iteration: int) -> Path:
        """Where training goes on from: its checkpoint, or failing that its snapshot."""
        return next(iter(self.kept(iteration)), self.checkpoint(iteration))

    def policy(self, iteration: int) -> Path:
        adopted = self.folder / "policies" / f"{iteration:04}"
        return adopted if adopted.exists() else self.saved(iteration) / POLICY

    def reached(self) -> int:
        """How many iterations have been trained."""
        return len(list((self.folder / "summaries").glob("[0-9]*")))

    def summaries(self, last: int) -> dict[int, dict[str, float]]:
        return {n: read_json(self.files(n).summary) for n in range(1, last + 1)}

    def superseded(self) -> list["Journal"]:
        """Earlier makings of this run, which stay until `rlvr clean`."""
        return list(map(Journal, sorted(self.folder.parent.glob(f"{self.key}-superseded-*"))))

    def supersede(self) -> None:
        names = (self.folder.with_name(f"{self.key}-superseded-{n}") for n in count(1))
        self.folder.rename(next(name for name in names if not name.exists()))

    def checkpoints(self) -> list[int]:
        """Their iterations, newest first, whole or not."""
        folders = (self.folder / "checkpoints").glob("[0-9]*")
        return sorted((int(f.name) for f in folders if f.name.isdigit()), reverse=True)

    def resumable(self) -> list[int]:
        """Likewise, with the snapshots that have the optimizer state."""
        snapshots = (
            int(path.parent.name) for path in self.folder.glob(f"snapshots/[0-9]*/{OPTIMISER}")
        )
        return sorted({*self.checkpoints(), *snapshots}, reverse=True)

    def last_whole_checkpoint(self, at_most: int, warn: Callable[[str], None]) -> int:
        """Its iteration; 0 stands for the base model."""
        for iteration in self.resumable():
            if iteration <= at_most:
                fault = checkpoint_fault(self.saved(iteration))
                if fault is None:
                    return iteration
                warn(f"Checkpoint {iteration} {fault}, so the one before it is used.")
        return 0

    def prune_checkpoints(self, newest: int, keep: int) -> None:
        """Checkpoints past `newest` stay: they belong to a longer version of this run."""
        for iteration in [each for each in self.checkpoints() if each <= newest][keep:]:
            # Renamed first, so that a kill leaves no half of a checkpoint under its name.
            doomed = self.folder / "checkpoints" / ".pruned"
            remove(doomed)
            remove(self.checkpoint(iteration).rename(doomed))

    def complete_iterations(self, at_most: int) -> int:
        """How many iterations from the first have all their files. A file cut short is an error.

        Other damage is found where a column is read, or before it is published.
        """
        for iteration in range(1, at_most + 1):
            files = self.files(iteration)
            stored = [files.draws(name) for name in TABLES]
            for path in (path for paths in stored for path in paths):
                read_header(path)
            rollouts, rewards, advantages = map(len, stored)
            if not (rollouts == rewards > 0 and advantages and files.summary.exists()):
                return iteration - 1
        return at_most

    def has_same_rollouts(self, other: "Journal", iteration: int) -> bool:
        ours, theirs = (each.files(iteration).draws("rollouts") for each in (self, other))
        return list(map(file_digest, ours)) == list(map(file_digest, theirs))

    def set_aside_sequel(self, iteration: int, draw: int = 0) -> Path | None:
        """Move away what was made from that draw's rollouts and after them; return where to."""
        files = self.files(iteration)
        signs = [
            self.checkpoint(iteration),
            self.files(iteration + 1).table("rollouts"),
            files.table("advantages"),
            files.table("rewards", draw),
        ]
        if not any(sign.exists() for sign in signs):
            return None
        names = (self.folder / f"set-aside-{n}" for n in count(1))
        place = next(name for name in names if not name.exists())
        # Latest first, so that after a kill a sign is still there.
        for entry in sorted(self.folder.glob("*/[0-9]*"), key=_position, reverse=True):
            by_draw = entry.parent.name in ("rollouts", "rewards")
            if _position(entry) >= (iteration, draw * by_draw):
                make_folder(place / entry.parent.name)
                entry.rename(place / entry.relative_to(self.folder))
        return place

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel releases the lock however the holder dies, so none is ever stale."""
        make_folder(self.folder.parent)
        lock = FileLock(
            self.folder.with_suffix(".lock"), thread_local=False, fallback_to_soft=False
        )
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            raise BusyError(
                f"Another process is working on run {self.key}. Wait for it, or stop it."
            ) from None
        with held:
            yield


def _position(entry: Path) -> tuple[int, int]:
    """The iteration and draw in a name such as 0003, 0003.json or 0003.1.parquet."""
    iteration, draw, *_ = [*map(int, re.findall(r"\d+", entry.name)), 0]
    return iteration, draw


def numbered(folder: Path, last: int) -> list[Path]:
    """Its entries up to that iteration."""
    return sorted(entry for entry in folder.glob("[0-9]*") if _position(entry)[0] <= last)


def journals(folder: Path) -> list[Journal]:
    """Every journal in `folder`, the most recently used first."""
    records = sorted(folder.glob("*/run.json"), key=lambda path: -path.stat().st_mtime_ns)
    return [Journal(record.parent) for record in records]
