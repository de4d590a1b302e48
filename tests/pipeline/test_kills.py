"""Kill it at any moment, run the same command, and get the same model."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from rlvr.flows.advantage import advantage
from rlvr.flows.prepare import prepare
from rlvr.flows.rollout import rollout
from rlvr.flows.tracking import connect
from rlvr.flows.verify import verify
from rlvr.flows.workspace import Workspace
from support.kills import STATEFUL, results, rlvr_train, survivors, wait_for
from support.workspaces import command, configure, contents, environment

pytestmark = pytest.mark.slow
MOMENTS = {
    "opening the journal": r"run\.json\.partial",
    "making the MLflow run": r"tracking-token$",
    "rollout": r"rollouts/\.0003",
    "verify": r"rewards/\.0002",
    "advantage": r"advantages/\.0004",
    "update": r"summaries/\.0003",
    "a checkpoint's weights": r"\.0002\.partial/policy/",
    "a checkpoint's manifest": r"\.0006\.partial/\.manifest",
    "pruning": r"\.pruned",
    "publishing tables": r"artifacts/\.rewards\.partial/",
    "publishing the policy": r"artifacts/\.policy\.partial/",
}


@pytest.fixture(scope="module")
def prepared(new_workspace):
    workspace = new_workspace(STATEFUL)
    prepare(workspace)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        yield workspace


@pytest.fixture(scope="module")
def unbroken(prepared, tmp_path_factory):
    workspace = shutil.copytree(prepared, tmp_path_factory.mktemp("unbroken") / "workspace")
    command(workspace, "rlvr", "train")
    return workspace


@pytest.mark.parametrize("moment", MOMENTS)
def test_train_finishes_with_the_same_bytes_after_a_kill(prepared, unbroken, tmp_path, moment):
    workspace = shutil.copytree(prepared, tmp_path / "workspace")
    occurrence = random.Random(moment).randint(1, 2)
    assert rlvr_train(workspace, MOMENTS[moment], occurrence) == -signal.SIGKILL
    samples = {file: file.stat().st_mtime_ns for file in workspace.glob(".rlvr/*/*/rollouts/0*")}
    assert rlvr_train(workspace) == 0
    assert results(workspace) == results(unbroken)
    assert samples == {file: file.stat().st_mtime_ns for file in samples}
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "reward"))
    assert steps == [1, 2, 3, 4, 5, 6]


def test_dvc_repro_finishes_with_the_same_bytes_after_a_kill_in_every_stage(
    new_workspace, unbroken, tmp_path
):
    workspace, rng, killed = new_workspace(STATEFUL), random.Random(0), set()
    while True:
        with subprocess.Popen(
            ["dvc", "repro"],
            cwd=workspace,
            env=environment(),
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as dvc:
            stage = next((s for s in dvc.stdout if s.startswith("> ") and s not in killed), None)
            if stage is None:
                break
            killed.add(stage)
            if "train" in stage:
                wait_for(lambda: any(workspace.glob(".rlvr/runs/*/rollouts/0004.parquet")), dvc)
            else:
                time.sleep(rng.uniform(0, 0.2 if "stamp" in stage else 1.5))
            os.killpg(dvc.pid, signal.SIGKILL)
    assert dvc.returncode == 0 and len(killed) == 9
    found = results(workspace)
    assert {name: found[name] for name in results(unbroken)} == results(unbroken)


def test_a_process_per_flow_gives_the_resident_loops_bytes(prepared, unbroken, tmp_path):
    workspace = shutil.copytree(prepared, tmp_path / "workspace")
    for iteration in (1, 2):
        for stage in ("rollout", "verify", "advantage", "update"):
            command(workspace, "rlvr", stage, "--iteration", iteration)
    command(unbroken, "rlvr", "replay", "--to", 2, "--out", tmp_path / "replayed")
    journal = Workspace(workspace).journal
    assert contents(journal.checkpoint(2) / "policy") == contents(tmp_path / "replayed")
    assert "resuming at 3\n" in command(workspace, "rlvr", "train").stdout
    assert results(workspace) == results(unbroken)


@pytest.mark.parametrize(
    ("words", "send", "number"),
    [
        (["train"], os.killpg, signal.SIGINT),
        (["train"], os.kill, signal.SIGTERM),
        (["train"], os.kill, signal.SIGKILL),
        (["run", "--single-item", "train"], os.killpg, signal.SIGINT),
        (["run", "--single-item", "train"], os.kill, signal.SIGTERM),
    ],
)
def test_a_stopped_run_leaves_no_process_and_no_traceback(prepared, tmp_path, words, send, number):
    workspace = shutil.copytree(prepared, tmp_path / "workspace")
    (workspace / "own.py").write_text("def grade(response, row):\n    return '1' in response\n")
    changes = {"train.iterations": 9999, "train.patience": 9999, "verify.verifier": "own.py:grade"}
    configure(workspace, changes)
    if "run" in words:
        command(workspace, "rlvr", "stamp")
        (workspace / "artifacts/pilot").mkdir()
        for stage in (rollout, verify, advantage):
            stage(workspace)
    with (tmp_path / "output").open("w") as output:
        process = subprocess.Popen(
            ["rlvr", *words],
            cwd=workspace,
            env=environment(PREFECT_API_URL=None, PREFECT_HOME=None, RLVR_PREFECT_LOG=None),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    wait_for(lambda: any(workspace.glob(".rlvr/runs/*/rollouts/0003.parquet")), process)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    send(process.pid, number)
    assert len(family) >= 3  # with a Prefect server and a verifier
    assert survivors(family) == []
    assert process.wait() != 0
    assert "Traceback" not in (tmp_path / "output").read_text()
