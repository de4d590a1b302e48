"""Where a workspace's servers listen, for the runs that share them and link to them."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFECT_PORT, MLFLOW_PORT = 4200, 5000


def serve_record(state: Path) -> Path:
    return state / "serving.json"


def dvc_record(state: Path, pid: int) -> Path:
    """Of the Prefect server that the stages of that DVC process share."""
    return state / f"serving-dvc-{pid}.json"


@contextmanager
def users_lock(state: Path, *, exclusive: bool = False) -> Iterator[None]:
    """Runs share it. A server whose owner has ended waits for them, by taking it exclusively.

    filelock has no shared lock.
    """
    with (state / "prefect-users.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield


def mlflow_address(state: Path) -> str:
    """Where MLflow's UI is, or was last, or else will be by default."""
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(serve_record(state).read_text())["mlflow"])
    return f"http://127.0.0.1:{MLFLOW_PORT}"
