"""Where a workspace's servers listen, for the runs that share them and link to them.

These locks are shared, or are inherited by a server. filelock does neither, so they use flock.
"""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlvr.stages.artifacts.atomic import write_text

PREFECT_PORT, MLFLOW_PORT = 4200, 5000


def serve_record(state: Path) -> Path:
    return state / "serving.json"


def dvc_record(state: Path, pid: int) -> Path:
    """Of the Prefect server that the stages of that DVC process share."""
    return state / f"serving-dvc-{pid}.json"


@contextmanager
def users_lock(state: Path, *, exclusive: bool = False) -> Iterator[None]:
    """Runs share it. A server whose owner has ended waits for them, by taking it exclusively."""
    with (state / "prefect-users.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield


@contextmanager
def record_addresses(record: Path, addresses: dict[str, str]) -> Iterator[int]:
    """The record is live while it is locked, so one that a kill left behind misleads no one.

    A process that inherits the descriptor keeps it live beyond the block.
    """
    write_text(record, json.dumps(addresses))
    with record.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def live_addresses(record: Path) -> dict[str, str]:
    with suppress(FileNotFoundError), record.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(file))
    return {}


def mlflow_address(state: Path) -> str:
    """Where MLflow's UI is, or was last, or else will be by default."""
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(serve_record(state).read_text())["mlflow"])
    return f"http://127.0.0.1:{MLFLOW_PORT}"
