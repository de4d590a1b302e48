import fcntl
import os
import shutil
import signal
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from rlvr.flows.services.environment import set_defaults
from rlvr.flows.services.gc_tuning import collect_less

pytest_plugins = ["support.skips"]
set_defaults()
collect_less()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process compiles its imports
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models only lose time to threads
os.environ["VLLM_CPU_KVCACHE_SPACE"] = "1"  # in GB, which every engine fills with zeros
os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "false"  # a test asks for one of the fixtures
for name in ("PREFECT_API_URL", "PREFECT_HOME", "MLFLOW_TRACKING_URI", "DVC_ROOT"):
    os.environ.pop(name, None)  # tests never touch the servers of whoever runs them
os.environ["PYTHONPATH"] = os.pathsep.join(  # for support.preload, in the process that forks
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
LONGEST_FIRST = [
    "test_screens",
    "test_clean_exits",
    "test_on_ray",
    "test_two_workers",
    "test_doctor",
    "test_calls",
    "test_32b",
    "test_dying",
    "test_install",
    "test_serve",
    "test_tutorial",
    "test_played_runs",
]
QUICK_VERIFIER = "def grade(response, row):\n    return response.strip().endswith(row['answer'])\n"


def pytest_collection_modifyitems(items):
    """So that no worker is left with a long file when the other has finished."""
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _prefect_home(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """One real Prefect server, for flows in this process and in its children."""
    from rlvr.flows.services.prefect_server import prefect_client, prefect_server

    with prefect_server(tmp_path_factory.mktemp("state")), prefect_client():
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="module")
def plain_flows():
    """Flows run as the functions that they are, for tests of what they compute and store.

    Recording a tiny model's flows in Prefect takes several times as long as running them.
    """
    from rlvr.flows.services.definition import StageFlow

    with patch.object(StageFlow, "__call__", lambda flow, *each, **named: flow.fn(*each, **named)):
        yield


@pytest.fixture(scope="module")
def forked_stages(prefect):
    """DVC's stages, and commands given to $SHELL, start with their imports done."""
    from support.forked_shell import forked_shell

    # Not under tmp_path, which can be too long for a socket's name.
    with (
        TemporaryDirectory() as folder,
        forked_shell(Path(folder)) as shell,
        pytest.MonkeyPatch.context() as variables,
    ):
        variables.setenv("SHELL", shell)
        yield shell


@pytest.fixture(scope="session")
def tiny_model_folder(tmp_path_factory):
    from support.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def _empty_mlflow_store(tmp_path_factory):
    """Creating a store takes seconds; copying one does not."""
    from rlvr.flows.tracking.mlflow_runs import connect

    state = tmp_path_factory.mktemp("mlflow")
    connect(state)
    return state / "mlflow.db"


@pytest.fixture(scope="session")
def new_workspace(tiny_model_folder, _empty_mlflow_store, tmp_path_factory):
    """Makes a tiny workspace from settings such as {"train.iterations": 2}.

    Its verifier is a line of its own, since the math verifier's workers take a second to start.
    """
    from support.workspaces import tiny_workspace

    def make(settings=None):
        settings = {"verify.verifier": "quick.py:grade"} | (settings or {})
        folder = tiny_workspace(tmp_path_factory.mktemp("workspace"), tiny_model_folder, settings)
        (folder / "quick.py").write_text(QUICK_VERIFIER)
        (folder / ".rlvr").mkdir()
        shutil.copy(_empty_mlflow_store, folder / ".rlvr")
        return folder

    return make


@pytest.fixture(scope="session")
def first_run(tiny_model_folder, tmp_path_factory):
    """The suite's one untroubled `dvc repro`, which all workers share. Tests change only copies."""
    from support.first_run import FirstRun, run_first

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "first-run"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            run_first(folder, tiny_model_folder)
    return FirstRun.read(folder)


@pytest.fixture
def finished_workspace(first_run, tmp_path):
    return shutil.copytree(first_run.workspace, tmp_path / "workspace")


@pytest.fixture
def work(monkeypatch):
    """Lists what costs a model's time: each "sample" and "update" of this process's worker."""
    from rlvr.stages.worker.local import Worker

    calls = []

    def counted(real):
        return lambda *given: calls.append(real.__name__) or real(*given)

    monkeypatch.setattr(Worker, "sample", counted(Worker.sample))
    monkeypatch.setattr(Worker, "update", counted(Worker.update))
    return calls


@pytest.fixture
def stored(tmp_path):
    """Unpacks a workspace that a release stored, such as "format-1"."""

    def unpack(name):
        with tarfile.open(Path(__file__).parent / "pipeline/stored" / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path

    return unpack
