"""What the training benchmarks share: a workspace with a server, and watching memory."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rlvr.flows.run.scaffold import create_workspace
from rlvr.flows.services.environment import set_defaults
from rlvr.flows.services.prefect_server import prefect_client, prefect_server
from rlvr.stages.params.load import edit_params

set_defaults()
# The tiny model and the killing come from the tests' helpers.
TESTS = str(Path(__file__).parent.parent / "tests")
sys.path.append(TESTS)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), TESTS]))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="rlvr-benchmark-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def serving(folder: Path) -> Iterator[None]:
    with prefect_server(folder / ".rlvr"), prefect_client():
        yield


def new_workspace(folder: Path, settings: Mapping[str, Any]) -> Path:
    create_workspace(folder)
    edit_params(folder / "params.yaml", settings)
    return folder


def logged(workspace: Path, metric: str) -> list[float]:
    """A metric of the workspace's one MLflow run, by step."""
    from rlvr.flows.tracking.mlflow_runs import connect

    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    history = client.get_metric_history(run.info.run_id, metric)
    return [point.value for point in sorted(history, key=lambda point: point.step)]


def watch(command: Sequence[object], folder: Path | None = None) -> Iterator[int]:
    """Run a command. Ten times a second, yield the resident bytes of it and all it started."""
    with subprocess.Popen([str(word) for word in command], cwd=folder) as process:
        root, family, tick = psutil.Process(process.pid), [], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if tick % 10 == 0:  # listing processes costs more than reading their sizes
                    family = [root, *root.children(recursive=True)]
                yield sum(each.memory_info().rss for each in family)
            tick += 1
            time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
