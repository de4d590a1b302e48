"""MLflow's UI for as long as `rlvr serve` runs."""

import os
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlvr.flows.tracking.mlflow_runs import connect, first_line, tracking_uri
from rlvr.stages.errors import UserError


@contextmanager
def mlflow_ui(state: Path, host: str, port: int, url: str) -> Iterator[None]:
    """Entered once it answers at `url`."""
    try:
        connect(state)  # under its lock, in case a run is creating the store too
    except Exception as error:
        raise UserError(f"MLflow's store cannot be opened: {first_line(error)}") from error
    defaults = {
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": url,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # several processes that rlvr has no use for
    }
    # In the environment, because a command line would show a database's password to everyone.
    store = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(state)}
    options = [f"--host={host}", f"--port={port}", "--workers=1"]
    log = state / "mlflow.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *options],
            cwd=state,
            env=defaults | dict(os.environ) | store,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with server:
        while not _answers(url):
            if server.poll() is not None:
                raise UserError(f"MLflow's UI did not start. See {log}.")
            time.sleep(0.5)
        yield


def _answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{url}/health", timeout=10):
        return True
    return False


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends. The group holds this process and MLflow's."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if os.environ.get("MLFLOW_LOGGING_LEVEL") == "CRITICAL":
        os.environ["MLFLOW_LOGGING_LEVEL"] = "ERROR"  # here it goes to the log file
    from mlflow.cli import cli

    cli(["server", *sys.argv[1:]])
