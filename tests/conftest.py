import os
import shutil

import pytest

from rlvr.flows.environment import set_defaults

set_defaults()
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models only lose time to threads
for name in ("PREFECT_API_URL", "PREFECT_HOME", "MLFLOW_TRACKING_URI", "DVC_ROOT"):
    os.environ.pop(name, None)  # tests never touch the servers of whoever runs them


@pytest.fixture(scope="session", autouse=True)
def _prefect_home(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """One real Prefect server, for flows in this process and in its children."""
    from rlvr.flows.prefect_server import prefect_client, prefect_server

    with prefect_server(tmp_path_factory.mktemp("state")), prefect_client():
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session")
def tiny_model_folder(tmp_path_factory):
    from support.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def _empty_mlflow_store(tmp_path_factory):
    """Creating a store takes seconds; copying one does not."""
    from rlvr.flows.tracking import connect

    state = tmp_path_factory.mktemp("mlflow")
    connect(state)
    return state / "mlflow.db"


@pytest.fixture(scope="session")
def new_workspace(prefect, tiny_model_folder, _empty_mlflow_store, tmp_path_factory):
    """Makes a tiny workspace from settings such as {"train.iterations": 2}."""
    from support.workspaces import tiny_workspace

    def make(settings=None):
        folder = tiny_workspace(tmp_path_factory.mktemp("workspace"), tiny_model_folder, settings)
        (folder / ".rlvr").mkdir()
        shutil.copy(_empty_mlflow_store, folder / ".rlvr")
        return folder

    return make
