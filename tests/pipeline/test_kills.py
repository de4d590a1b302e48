"""Kill it at any moment, run the same command, and get the same model."""

import random
import shutil
import signal

import pytest

from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import connect
from support.flows import prepare, train
from support.kills import STATEFUL, Moment, results, rlvr
from support.workspaces import contents

pytestmark = pytest.mark.slow
MOMENTS = {
    "opening the journal": r"run\.json\.partial",
    "making the MLflow run": r"tracking-token$",
    "verify": r"rewards/\.0002",
    "a checkpoint's weights": r"\.0002\.partial/policy/",
    "rollout": r"rollouts/\.0003",
    "update": r"summaries/\.0003",
    "advantage": r"advantages/\.0004",
    "a checkpoint's manifest": r"\.0006\.partial/\.manifest",
    "pruning": r"\.pruned",
    "publishing tables": r"artifacts/\.rewards\.partial/",
    "publishing the policy": r"artifacts/\.policy\.partial/",
}
"""In the order in which a run comes to them."""


@pytest.fixture(scope="module")
def prepared(prefect, plain_flows, new_workspace):
    workspace = new_workspace(STATEFUL)
    prepare(workspace)
    return workspace


@pytest.fixture(scope="module")
def unbroken(prepared, tmp_path_factory):
    workspace = shutil.copytree(prepared, tmp_path_factory.mktemp("unbroken") / "workspace")
    train(workspace)
    return workspace


def test_train_finishes_with_the_same_bytes_after_a_kill_at_every_moment(
    prepared, unbroken, tmp_path
):
    workspace, drawn = shutil.copytree(prepared, tmp_path / "workspace"), {}
    for moment, pattern in MOMENTS.items():
        occurrence = random.Random(moment).randint(1, 2)
        assert rlvr(workspace, "train", kill_at=Moment(pattern, occurrence)) == -signal.SIGKILL
        for file in workspace.glob(".rlvr/*/*/rollouts/0*"):
            drawn.setdefault(file, file.stat().st_mtime_ns)
    assert rlvr(workspace, "train") == 0
    assert results(workspace) == results(unbroken)
    assert drawn == {file: file.stat().st_mtime_ns for file in drawn}
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "reward"))
    assert steps == [1, 2, 3, 4, 5, 6]


def test_a_process_per_flow_gives_the_resident_loops_bytes(prepared, unbroken, tmp_path, capsys):
    workspace = shutil.copytree(prepared, tmp_path / "workspace")
    for iteration in (1, 2):
        for stage in ("rollout", "verify", "advantage", "update"):
            assert rlvr(workspace, stage, "--iteration", iteration) == 0
    assert rlvr(unbroken, "replay", "--to", 2, "--out", tmp_path / "replayed") == 0
    journal = Spec(workspace).journal
    assert contents(journal.checkpoint(2) / "policy") == contents(tmp_path / "replayed")
    train(workspace)
    assert "resuming at 3\n" in capsys.readouterr().out
    assert results(workspace) == results(unbroken)
