"""Records of what is going on in a workspace. One is live for as long as its process is.

A server inherits such a lock, which filelock does not allow, so they use flock.
"""

import fcntl
import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlvr.stages.artifacts.atomic import replacing

Facts = dict[str, str]


@contextmanager
def live_record(record: Path, facts: Facts) -> Iterator[int]:
    """The record is live while it is locked, so one that a kill left behind misleads no one.

    A process that inherits the descriptor keeps it live beyond the block.
    """
    with ExitStack() as stack:
        with replacing(record) as partial:  # locked before anyone can find it
            partial.write_text(json.dumps(facts))
            file = stack.enter_context(partial.open())
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def read_live(record: Path) -> Facts:
    """Empty unless it is live."""
    facts, is_live = _read(record)
    return facts if is_live else {}


@contextmanager
def in_progress(state: Path, **facts: str) -> Iterator[None]:
    """Only a kill leaves the record behind, and that is how the kill is found."""
    record = state / "running" / f"{uuid.uuid4().hex}.json"
    with live_record(record, facts):
        try:
            yield
        finally:
            record.unlink(missing_ok=True)


def under_way(state: Path) -> list[Facts]:
    return list(filter(None, map(read_live, state.glob("running/*.json"))))


def abandoned(state: Path) -> dict[Path, Facts]:
    found = {record: _read(record) for record in state.glob("running/*.json")}
    # A process that ends as it should removes its record before it lets go of the lock.
    return {
        record: facts for record, (facts, live) in found.items() if not live and record.exists()
    }


def _read(record: Path) -> tuple[Facts, bool]:
    with suppress(FileNotFoundError, ValueError), record.open() as file:
        facts = json.load(file)
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return facts, True
        return facts, False
    return {}, False
