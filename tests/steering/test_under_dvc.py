"""Steering by the commands that a user gives, under real DVC."""

import json
import re
import signal

import pytest

from rlvr.flows.run.upkeep import promote_policy
from support.flows import train
from support.kills import Moment, rlvr
from support.steering import give
from support.workspaces import command, configure, contents

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(finished_workspace, forked_stages):
    return finished_workspace


def stages(output):
    return re.findall(r"Running stage '(\w+)'", output)


def test_an_unfinished_branch_is_published_pushed_and_finished_elsewhere(
    workspace, plain_flows, tmp_path, work
):
    give(workspace, "branch", "--at", 2, "update.schedule=cosine", "train.iterations=6")
    assert rlvr(workspace, "train", kill_at=Moment(r"rollouts/\.0005")) == -signal.SIGKILL
    said = command(workspace, "rlvr", "publish").stdout
    assert stages(said) == ["stamp", "train", "evaluate", "report"]
    assert "as it stood after iteration 4" in said
    command(workspace, "dvc", "remote", "add", "--default", "store", tmp_path / "store")
    command(workspace, "git", "add", "--all")
    command(workspace, "git", "commit", "--message", "Stop here")
    command(workspace, "dvc", "push")
    command(tmp_path, "git", "clone", workspace, elsewhere := tmp_path / "elsewhere")
    command(elsewhere, "dvc", "pull")
    for each in (elsewhere, workspace):
        configure(each, {"train.stop_after": None})
        train(each)
    assert work == ["sample", "update"] * 4
    assert contents(elsewhere / "artifacts") == contents(workspace / "artifacts")


def test_a_comparison_forks_from_the_workspaces_run(workspace):
    words = ["grpo", "grpo,update.learning_rate=1e-4", "--at=2", "--seeds=1"]
    said = command(workspace, "rlvr", "compare", *words).stdout
    assert stages(said) == ["stamp", "train", "evaluate"] * 2
    assert said.count("resuming at 3\n") == 2 and "all runs share one trunk of 2 iterations" in said
    (results,) = workspace.glob("comparisons/*/results.json")
    assert json.loads(results.read_text())["shared_trunk"] == 2


@pytest.mark.parametrize("ignored", ["as now", "/models/"])
def test_a_promoted_policy_can_be_added_to_dvc(finished_workspace, ignored):
    workspace, file = finished_workspace, finished_workspace / ".gitignore"
    if ignored != "as now":
        file.write_text(re.sub(r"/models/\*\n.*", ignored, file.read_text()))
    folder = promote_policy(workspace).relative_to(workspace)
    command(workspace, "dvc", "add", folder)
    status = command(workspace, "git", "status", "--short", "--untracked-files=all", "models")
    assert status.stdout == f"?? {folder}.dvc\n"
