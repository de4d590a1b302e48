import socket
from contextlib import ExitStack

import pytest

from rlvr.flows.run.experiment import experiment_of
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.serve.mlflow_ui import mlflow_ui
from rlvr.flows.tracking.mlflow_runs import connect, run_url
from rlvr.flows.tracking.tracker import Tracker
from support.workspaces import train_here


@pytest.mark.slow
def test_training_goes_on_while_mlflow_is_down_and_mlflow_catches_up(
    plain_flows, new_workspace, monkeypatch, capsys
):
    workspace = new_workspace()
    state = workspace / ".rlvr"
    with socket.socket() as reserved, ExitStack() as server:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        train_here(workspace)
        assert (workspace / "artifacts" / "policy" / "model.safetensors").exists()
        assert capsys.readouterr().out.count("MLflow is not recording") == 1

        tracker = Tracker(experiment_of(Spec(workspace)))
        with tracker.training(2):
            tracker.log_iterations(3)
            assert not tracker.run_id
            reserved.close()
            with monkeypatch.context() as local:
                local.delenv("MLFLOW_TRACKING_URI")
                server.enter_context(mlflow_ui(state, "127.0.0.1", port, url))
        client, _ = connect(state)
        assert [each.step for each in client.get_metric_history(tracker.run_id, "reward")] == [
            1,
            2,
            3,
        ]
        assert client.get_run(tracker.run_id).info.status == "FINISHED"


def test_a_link_to_mlflow_leaves_out_the_password(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:secret@mlflow.example/")
    page = "https://mlflow.example/#/experiments/1/runs/abc?workflowType=machine_learning"
    assert run_url(tmp_path, "1", "abc") == page
