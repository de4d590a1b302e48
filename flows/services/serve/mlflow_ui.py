"""MLflow's UI for as long as `rlvr serve` runs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from rlvr.flows.tracking.mlflow_runs import connect, first_line, tracking_uri
from rlvr.stages.errors import UserError

GUARDED = ["/bin/sh", "-c", 'exec 3<&0; (read line <&3; kill -s KILL 0) & exec "$@"', "sh"]
"""Runs a command, and kills its process group when its input closes, however this process ends."""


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
    variables = defaults | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": tracking_uri(state)}
    if variables.get("MLFLOW_LOGGING_LEVEL") == "CRITICAL":
        variables["MLFLOW_LOGGING_LEVEL"] = "ERROR"  # there it goes to the log file
    options = [f"--host={host}", f"--port={port}", "--workers=1"]
    log = state / "mlflow.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*GUARDED, sys.executable, "-P", "-m", "mlflow", "server", *options],
            cwd=state,
            env=variables,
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
    with suppress(httpx.HTTPError):
        return httpx.get(f"{url}/health", timeout=10, trust_env=False).is_success
    return False
