"""`rlvr serve` as a user starts it, on free loopback ports."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from rlvr.flows.services.serve.servers import explain_access
from rlvr.stages.params.load import load_params, read_yaml
from support.processes import processes_in
from support.serving import eventually, post, serving
from support.tiny import write_tiny_problems
from support.workspaces import OWN_SERVER, command, environment

EVERY_TEN_SECONDS = "* * * * * */10"
STAGE = """
import os, pathlib, sys
from rlvr.flows.services.prefect_server import prefect_client, prefect_server

with prefect_server(pathlib.Path(".rlvr").resolve()), prefect_client():
    from rlvr.flows.services.definition import stage_flow

    @stage_flow
    def step(iteration: int) -> None: ...

    for line in sys.stdin:
        step(int(line))
        print(os.environ["PREFECT_API_URL"], flush=True)
"""


@contextmanager
def stage(workspace):
    """A process that runs flows as a stage of `dvc repro` does, one whenever it is asked."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words = [sys.executable, "-c", STAGE]
    with subprocess.Popen(words, cwd=workspace, env=environment(**OWN_SERVER), **pipes) as process:

        def step(iteration):
            print(iteration, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield step
    assert process.returncode == 0


@pytest.mark.slow
def test_a_schedule_survives_a_kill_trains_idles_and_promotes_on_new_data(
    forked_stages, new_workspace
):
    workspace = new_workspace({"train.iterations": 2})
    with serving(workspace, "--cron", EVERY_TEN_SECONDS, "--promote", **OWN_SERVER) as serve:
        eventually(lambda: "> rlvr prepare" in serve.output)
        children = psutil.Process(serve.process.pid).children()
        (flow,) = [each for each in children if "--multiprocessing-fork" in each.cmdline()]
        for process in [flow, *flow.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

        eventually(lambda: len(serve.runs("pipeline", "Completed")) >= 2)
        assert all(run["auto_scheduled"] for run in serve.runs("pipeline", "Completed"))
        assert len(serve.runs("pipeline", "Crashed")) == 1
        (training,) = serve.runs("train", "Completed")
        assert serve.output.count("> rlvr train") == 1  # the second run found nothing to do
        (tracked,) = serve.mlflow_runs()
        metrics = {each["key"]: each["value"] for each in tracked["data"]["metrics"]}
        assert (tracked["info"]["status"], metrics["iteration"]) == ("FINISHED", 2)
        assert {"reward", "eval/holdout/accuracy"} <= metrics.keys()
        page = f"{serve.mlflow}/#/experiments/1/runs/{tracked['info']['run_id']}"
        link = f"({page}?workflowType=machine_learning)"
        artifacts = post(f"{serve.prefect}/api/artifacts/filter", sort="CREATED_DESC")
        for run in (training, serve.runs("pipeline", "Completed")[0]):
            assert any(link in str(a["data"]) for a in artifacts if a["flow_run_id"] == run["id"])
        assert load_params(workspace / "params.yaml").model.name == "./model"

        weights = (workspace / "artifacts" / "policy" / "model.safetensors").read_bytes()
        write_tiny_problems(workspace / "new.jsonl", count=27).replace(workspace / "problems.jsonl")
        eventually(lambda: "> rlvr prepare" in serve.output.partition("model.name is now")[2])
        promoted = workspace / load_params(workspace / "params.yaml").model.name
        assert promoted.parent.name == "models"
        assert (promoted / "model.safetensors").read_bytes() == weights
    assert serve.process.returncode == 0
    assert "Traceback" not in serve.output
    eventually(lambda: not processes_in(workspace), seconds=30)


@pytest.mark.slow
def test_serve_can_start_and_be_killed_in_mid_run(new_workspace):
    workspace = new_workspace()
    # Never due during the test, and on any date within the 100 days that Prefect schedules.
    in_half_a_day = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"
    with stage(workspace) as earlier:
        private = earlier(1)
        with (
            serving(workspace, "--cron", in_half_a_day, **OWN_SERVER) as serve,
            stage(workspace) as later,
        ):
            assert earlier(2) == private
            shared = later(3)
            assert shared in (workspace / ".rlvr" / "serving.json").read_text()
            assert len(serve.runs("step", "Completed")) == 3
            assert "running already" in command(workspace, "rlvr", "serve", check=False).stdout
            foreign = {"Origin": "https://page.example", "Access-Control-Request-Method": "POST"}
            asked = httpx.options(f"{shared}/flow_runs/", headers=foreign, trust_env=False)
            assert asked.text == "Disallowed CORS origin"
            flow_id = serve.runs("step", "Completed")[0]["flow_id"]
            post(f"{shared}/flow_runs/", flow_id=flow_id, name="lost", state={"type": "RUNNING"})
            eventually(lambda: serve.runs("", "Scheduled"))

            os.kill(serve.process.pid, signal.SIGKILL)
            for address in (serve.prefect, serve.mlflow):
                eventually(lambda address=address: is_closed(address), seconds=30)
            assert later(4) == shared
    eventually(lambda: not processes_in(workspace), seconds=30)

    with (
        closed_port() as mlflow,
        serving(workspace, MLFLOW_TRACKING_URI=mlflow, **OWN_SERVER) as serve,
    ):
        assert len(serve.runs("step", "Completed")) == 4
        assert serve.runs("lost", "Crashed")
        deployments = post(f"{serve.prefect}/api/deployments/filter")
        assert not any(each["schedules"] for each in deployments)
        assert not serve.runs("", "Scheduled")


@pytest.mark.slow
def test_named_servers_are_used_and_a_failed_run_says_why(new_workspace, prefect):
    workspace = new_workspace()
    with closed_port() as mlflow, serving(workspace, MLFLOW_TRACKING_URI=mlflow) as serve:
        assert (f"{serve.prefect}/api", serve.mlflow) == (prefect, mlflow)
        assert not psutil.Process(serve.process.pid).children()
        deployments = post(f"{prefect}/deployments/filter")
        (comparison,) = [each for each in deployments if "variants" in each["parameters"]]
        stages = {each["parameters"].get("up_to") for each in deployments} - {None}
        assert stages == set(read_yaml(workspace / "dvc.yaml")["stages"]) - {"stamp"}

        start = f"{prefect}/deployments/{comparison['id']}/create_flow_run"
        with pytest.raises(httpx.HTTPStatusError, match="409 Conflict"):
            post(start, parameters={"seeds": 0})
        post(start, parameters={"variants": ["tic", "tic"], "settings": ["update.kl=0.1"]})
        (failed,) = eventually(lambda: serve.runs("tic vs tic", "Failed"))
        assert "would train alike" in failed["state"]["message"]


@pytest.mark.slow
def test_a_taken_port_and_a_bad_schedule_are_explained(new_workspace):
    workspace = new_workspace()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            f"--mlflow-port={taken.getsockname()[1]}": "Change --mlflow-port",
            "--cron=nightly": "is not a cron expression",
        }
        for option, message in mistakes.items():
            result = command(
                workspace, "rlvr", "serve", "--port=0", option, check=False, **OWN_SERVER
            )
            assert (result.returncode, result.stdout.count("\n")) == (1, 1), result.stdout
            assert message in result.stdout


@pytest.mark.parametrize(
    ("host", "target", "warns"),
    [("127.0.0.1", "127.0.0.1", False), ("::1", "[::1]", False), ("0.0.0.0", "127.0.0.1", True)],
)
def test_the_greeting_says_that_there_is_no_login_and_how_to_tunnel(host, target, warns, capsys):
    explain_access(host, [4200, 5000])
    output = capsys.readouterr().out
    assert output.startswith("warning: There is no login" if warns else "There is no login")
    assert f"ssh -N -L 4200:{target}:4200 -L 5000:{target}:5000 " in output


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(address).port)) != 0


@contextmanager
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
