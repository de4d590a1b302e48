"""What a restart of `rlvr serve` keeps, on a real Prefect server."""

import json
import socket

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule

from rlvr.flows.services import prefect_server
from rlvr.flows.services.serve.deployments import Deployments, cron_schedule
from rlvr.flows.services.serve.links import mend_links
from rlvr.flows.tracking.addresses import serve_record
from rlvr.flows.tracking.in_progress import live_record
from rlvr.flows.tracking.mlflow_runs import connect
from support.serving import post

pytestmark = pytest.mark.slow
SAVED = {"up_to": "train", "promote": False, "settings": {"update.kl": "0.1"}}


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client
        for each in client.read_deployments():
            client.delete_deployment(each.id)


def start(workspace, client, cron=None, promote=False):
    """Returns what ends the command, and the pipeline's deployment."""
    deployments = Deployments(workspace, private=True)
    deployments.apply(cron and cron_schedule(cron), promote)
    return deployments.pause, client.read_deployment_by_name(f"pipeline/{workspace.name}")


def schedules(deployment):
    return sorted((s.schedule.cron, s.active, s.parameters) for s in deployment.schedules)


def test_a_run_shares_the_served_prefect_only_on_its_host(tmp_path, monkeypatch):
    served = {"api": "http://127.0.0.1:1/api", "host": socket.gethostname()}
    with live_record(serve_record(tmp_path), served):
        assert prefect_server._shared(tmp_path) == served
        monkeypatch.setattr(socket, "gethostname", lambda: "a-compute-node")
        assert prefect_server._shared(tmp_path) is None


@pytest.mark.parametrize("slug", [None, "mine"])
def test_what_was_saved_in_the_ui_stays_and_options_last_as_long_as_the_command(
    prefect, client, new_workspace, slug
):
    workspace = new_workspace()
    stop, first = start(workspace, client, "0 2 * * *")
    saved = DeploymentUpdate(parameters=SAVED, tags=["a"], description="b", concurrency_limit=1)
    client.update_deployment(first.id, saved)
    own = {"schedule": {"cron": "0 9 * * 1"}, "active": False, "parameters": {"up_to": "verify"}}
    post(f"{prefect}/deployments/{first.id}/schedules", [own | {"slug": slug}])
    ours = ("0 9 * * 1", False, {"up_to": "verify"})
    stop()
    assert client.read_deployment(first.id).paused

    _, second = start(workspace, client, "0 3 * * *", promote=True)  # and it is killed
    assert schedules(second) == [("0 3 * * *", True, {}), ours]
    assert (second.parameters, second.paused) == (SAVED | {"promote": True}, False)

    stop, third = start(workspace, client)
    assert (schedules(third), third.parameters) == ([ours], SAVED)
    assert (third.tags, third.description, third.global_concurrency_limit.limit) == (["a"], "b", 1)
    client.pause_deployment(third.id)
    client.update_deployment(third.id, DeploymentUpdate(parameters=SAVED | {"promote": True}))
    stop()
    _, fourth = start(workspace, client)
    assert fourth.paused and fourth.parameters["promote"]


def test_a_deployment_as_the_first_release_left_it_wakes_with_its_schedule_once(
    client, new_workspace
):
    from rlvr.flows.services.serve.deployed import pipeline

    workspace = new_workspace()
    left = {"parameters": {"promote": True}, "paused": True}
    old = client.create_deployment(client.create_flow(pipeline), workspace.name, **left)
    client.create_deployment_schedules(
        old, [(CronSchedule(cron="0 2 * * *", timezone="UTC"), True)]
    )
    _, now = start(workspace, client, "0 2 * * *")
    assert (now.id, now.paused, now.parameters) == (old, False, {"promote": False})
    assert schedules(now) == [("0 2 * * *", True, {})]


def test_links_follow_mlflow_to_another_port_but_another_workspaces_stay(client, new_workspace):
    state = new_workspace() / ".rlvr"
    mlflow, experiment = connect(state)
    ours = mlflow.create_run(experiment).info.run_id
    link = "table\n\n[This run in MLflow](http://127.0.0.1:{}/#/experiments/1/runs/{})".format
    made = [
        client.create_artifact(ArtifactCreate(key="training", data=link(5000, run))).id
        for run in (ours, "0" * 32)
    ]
    serve_record(state).write_text(json.dumps({"mlflow": "http://127.0.0.1:5001"}))
    mend_links(state)
    now = {each.id: each.data for each in client.read_artifacts()}
    assert now[made[0]] == link(5001, f"{ours}?workflowType=machine_learning")
    assert now[made[1]] == link(5000, "0" * 32)
