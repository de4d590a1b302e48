"""Starting, stopping, watching and judging runs, on servers that rlvr did not start."""

import json
import shutil
import socket
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from support.first_run import ENDLESS
from support.processes import processes_in, started
from support.serving import eventually, post, serving
from support.workspaces import command, contents

pytestmark = pytest.mark.slow
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<b class=injected>x</b> &lt;b&gt; [a](b) `c`"
PREFECT = """
from prefect.cli import app
from rlvr.flows.services.prefect_process import begin_immediately
from sqlalchemy import Engine, event

event.listen(Engine, "before_cursor_execute", begin_immediately, retval=True, named=True)
app()
"""
"""Prefect's own command. On SQLite as it comes, it answers a click with 503 now and then."""
FILES = ("samples.json", "report.html")


@pytest.fixture(scope="module")
def servers(tmp_path_factory, _empty_mlflow_store):
    """`prefect server start` and `mlflow server`, as a team would run them; their variables."""
    folder = tmp_path_factory.mktemp("servers")
    shutil.copy(_empty_mlflow_store, folder)
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = [each.getsockname()[1] for each in (one, two)]
    prefect, mlflow = (f"http://127.0.0.1:{port}" for port in ports)
    own = {
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": f"{prefect}/api",
        "RLVR_PREFECT_LOG": None,
    }
    host = "--host=127.0.0.1"
    words = [
        [sys.executable, "-c", PREFECT, "server", "start", host, f"--port={ports[0]}"],
        ["mlflow", "server", host, f"--port={ports[1]}", "--workers=1"],
    ]
    options = {
        "PREFECT_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": "sqlite:///mlflow.db",
    }
    with (
        started(folder, words[0], folder / "prefect.log", **own, **options),
        started(folder, words[1], folder / "mlflow.log", **own, **options),
    ):
        for health in (f"{prefect}/api/health", f"{mlflow}/health"):
            eventually(lambda health=health: answers(health))
        yield own | {"MLFLOW_TRACKING_URI": mlflow}


def answers(url):
    with suppress(httpx.HTTPError):
        return httpx.get(url, trust_env=False).is_success


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=[only_loopback])
        window = chromium.new_context()
        window.set_default_timeout(120_000)
        yield window.new_page()


def fill(page, settings):
    for setting, text in settings.items():
        label = page.get_by_text(f"{setting} (Optional)", exact=True)
        field = page.locator(".schema-form-property", has=label).last.locator("input, textarea")
        field.fill(text)
        settle(page)


def settle(page):
    """Prefect's forms take a value a moment after it is typed, and show no sign of it."""
    page.wait_for_timeout(1500)


def submit(page, serve, name, settings):
    page.goto(f"{serve.prefect}/deployments/deployment/{serve.deployment()['id']}/run")
    fill(page, settings)
    page.locator("input").first.fill(name)
    with page.expect_response("**/create_flow_run") as response:
        page.get_by_role("button", name="Submit").click()
    run = response.value.json()["id"]
    eventually(lambda: serve.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED"))
    page.goto(f"{serve.prefect}/runs/flow-run/{run}")
    return run


def open_artifact(page, serve, run, key):
    page.goto(f"{serve.prefect}/runs/flow-run/{run}")
    page.locator(".p-tabs").get_by_text("Artifacts", exact=True).last.click()
    page.get_by_role("link").filter(has=page.get_by_text(key, exact=True)).first.click()


@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_from_the_form_to_mlflow_and_a_schedule_that_outlives_a_restart(
    servers, forked_stages, new_workspace
):
    workspace = new_workspace()
    rows = map(json.loads, (workspace / "problems.jsonl").read_text().splitlines())
    marked = (row | {"problem": f"{MARKUP} {row['problem']}"} for row in rows)
    (workspace / "problems.jsonl").write_text("\n".join(map(json.dumps, marked)))
    before, variables = contents(workspace, "*.*"), servers | {"MLFLOW_EXPERIMENT_NAME": "form"}
    changes = {"update.learning_rate": "1e-3", "train.iterations": "2"}
    with browser() as page:
        with serving(workspace, **variables) as serve:
            run = submit(page, serve, "a mistake", {"rollout.group_size": "1"})
            page.get_by_text("error: The settings for this run: rollout.group_size is 1").wait_for()
            assert serve.tree(run) == []

            run = submit(page, serve, "my-run", changes)
            page.get_by_text("Beginning flow run 'my-run'").wait_for()
            stages = dict(serve.tree(run))
            assert {"prepare", "train", "update 2", "evaluate trained", "report"} <= stages.keys()
            assert {serve.state(run)["name"], *stages.values()} == {"Completed"}
            assert contents(workspace, "*.*") == before

            open_artifact(page, serve, run, "samples")
            page.get_by_text(MARKUP).first.wait_for()
            assert not page.locator(".injected").count()

            open_artifact(page, serve, run, "training")
            page.get_by_text("is finished at iteration 2 of 2").wait_for()
            page.goto(page.get_by_role("link", name="This run in MLflow").get_attribute("href"))
            page.get_by_text("Accuracy on holdout:").wait_for()
            page.get_by_text("Model registry").wait_for()  # which the GenAI view lacks
            files = {n: page.get_by_role("link", name=n).get_attribute("href") for n in FILES}
            page.goto(f"{serve.mlflow}/{files['samples.json']}")
            page.get_by_text(MARKUP).first.wait_for()
            assert not page.locator(".injected").count()
            page.goto("about:blank")
            page.goto(f"{serve.mlflow}/{files['report.html']}")
            page.frame_locator("iframe").get_by_text("Run report: grpo+hadw").wait_for()
            page.goto(serve.output.partition("Its training runs: ")[2].split()[0])
            page.get_by_role("columnheader", name="Held-out accuracy/holdout").first.wait_for()

            deployment = f"{serve.prefect}/deployments/deployment/{serve.deployment()['id']}"
            page.goto(f"{deployment}/edit")
            fill(page, changes)
            page.get_by_role("button", name="Save").click()
            page.get_by_role("button", name="Schedule", exact=True).last.click()
            settle(page)
            page.get_by_role("dialog").get_by_role("button", name="Minutes").press("ArrowDown")
            page.get_by_text("Seconds", exact=True).click()
            page.get_by_role("dialog").get_by_role("spinbutton").fill("10")
            settle(page)
            page.get_by_role("dialog").get_by_role("button", name="Save").click()
            eventually(lambda: serve.deployment()["schedules"], seconds=60)

        with serving(workspace, "--promote", **variables) as serve:
            eventually(lambda: "nothing has changed since it was run" in serve.output)
            assert "promote is left out" in serve.output
            assert "> rlvr train" not in serve.output
            (workspace / "quick.py").write_text(
                "def grade(response, row):\n    return '2' in response\n"
            )
            eventually(lambda: "starting afresh" in serve.output)
    table = command(workspace, "rlvr", "experiments").stdout
    assert contents(workspace, "params.yaml").items() <= before.items()
    assert "learning_rate-0-001" in table and "trained.holdout.accuracy" in table
    assert max(map(len, table.splitlines())) <= 130


def test_a_run_is_cancelled_suspended_and_killed_and_says_so_in_every_part(
    servers, forked_stages, new_workspace
):
    workspace = new_workspace(ENDLESS | {"update.learning_rate": 1e-5})
    with serving(workspace, **servers) as serve:
        api = f"{serve.prefect}/api"
        run = post(f"{api}/deployments/{serve.deployment()['id']}/create_flow_run")["id"]

        def press(kind, name, **details):
            state = {"type": kind, "name": name, "state_details": details}
            post(f"{api}/flow_runs/{run}/set_state", state=state)

        def trains():
            return [each for each in processes_in(workspace) if is_train(each)]

        def await_training(attempt):
            eventually(lambda: serve.output.count("grad_norm  seconds") == attempt)
            assert serve.mlflow_runs()[0]["info"]["status"] == "RUNNING"

        def ending(state):
            """Of all that has not completed, once the run is in that state and nothing is left."""
            eventually(lambda: serve.state(run)["name"] == state and not trains(), seconds=90)
            eventually(lambda: not list(workspace.glob(".rlvr/running/*.json")), seconds=90)
            assert [each["info"]["status"] for each in serve.mlflow_runs()] == ["KILLED"]
            return [(n, state) for n, state in serve.tree(run) if state != "Completed"]

        await_training(1)
        shown = {"flow_runs": {"id": {"any_": [run]}}}
        eventually(lambda: len(post(f"{api}/artifacts/filter", **shown)) == 3)
        (summary,) = [a for a in post(f"{api}/artifacts/filter", **shown) if a["key"] == "training"]
        assert "is running at iteration" in summary["data"] and "| 1 |" in summary["data"]
        assert "right" in command(workspace, "rlvr", "samples").stdout
        press("CANCELLING", "Cancelling")
        assert {state for _, state in ending("Cancelled")} == {"Cancelled"}
        # Prefect's runner says Cancelled once more, up to 3 s later, which would undo a Retry.
        last_word = {"event": {"name": ["prefect.runner.cancelled-flow-run"]}}
        events = f"{api}/events/filter"
        eventually(lambda: run in str(post(events, filter=last_word)["events"]), seconds=90)

        press("SCHEDULED", "AwaitingRetry")
        await_training(2)
        press("PAUSED", "Suspended", pause_reschedule=True)
        assert {state for _, state in ending("Suspended")} == {"Cancelled"}

        post(f"{api}/flow_runs/{run}/resume")
        await_training(3)
        trains()[0].kill()
        assert [s for n, s in ending("Crashed") if n == "train"] == [*["Cancelled"] * 2, "Crashed"]

        press("SCHEDULED", "AwaitingRetry")
        await_training(4)
        press("PAUSED", "Suspended", pause_reschedule=True)
        press("CANCELLING", "Cancelling")
        assert {state for _, state in ending("Cancelled")} == {"Cancelled", "Crashed"}
        assert (serve.output.count("afresh"), serve.output.count("resuming at")) == (1, 3)
        assert len(post(f"{api}/artifacts/filter", **shown)) == 3

        with started(workspace, ["rlvr", "train"], workspace / "log", **servers) as by_hand:
            eventually(lambda: "grad_norm" in (workspace / "log").read_text())
            by_hand.kill()
            eventually(lambda: len(serve.runs("train", "Crashed")) == 2, seconds=90)
    assert "Traceback" not in serve.output


def is_train(process):
    with suppress(psutil.Error):
        return process.cmdline()[-1:] == ["rlvr train"]
