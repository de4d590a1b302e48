"""Where a workspace's `rlvr serve` listens, for the runs that share its server and link to it."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlvr.stages.artifacts.atomic import write_text

RECORD = "serving.json"
PREFECT_PORT, MLFLOW_PORT = 4200, 5000


@contextmanager
def announced(state: Path, addresses: dict[str, str]) -> Iterator[None]:
    """The record is live while it is locked, so one that a kill left behind misleads no one."""
    write_text(state / RECORD, json.dumps(addresses))
    with (state / RECORD).open() as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        yield


def live_addresses(state: Path) -> dict[str, str]:
    with suppress(FileNotFoundError), (state / RECORD).open() as record:
        try:
            fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(record))
    return {}


def mlflow_address(state: Path) -> str:
    """Where MLflow's UI is, or was last, or else will be by default."""
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((state / RECORD).read_text())["mlflow"])
    return f"http://127.0.0.1:{MLFLOW_PORT}"
