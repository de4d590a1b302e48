"""The whole pipeline under real DVC."""

import json
import re
import shutil

import pytest

from rlvr.stages.params.load import read_yaml
from support.workspaces import command, configure, contents

pytestmark = pytest.mark.slow
STAGES = [
    *("stamp", "prepare", "rollout", "verify", "advantage"),
    *("evaluate_base", "train", "evaluate", "report"),
]


def repro(workspace, *words, **variables):
    """The stages that ran, and what was printed."""
    output = command(workspace, "dvc", "repro", *words, **variables).stdout
    return re.findall(r"Running stage '(\w+)'", output), output


def hashes(workspace):
    stages = read_yaml(workspace / "dvc.lock")["stages"].values()
    return {out["path"]: out["md5"] for stage in stages for out in stage["outs"]}


@pytest.fixture(scope="module")
def first(new_workspace):
    """A bare `dvc repro`: no server, and a Prefect home that does not exist yet."""
    workspace = new_workspace()
    stages, output = repro(
        workspace, PREFECT_API_URL=None, PREFECT_HOME=None, RLVR_PREFECT_LOG=None
    )
    return workspace, stages, output


@pytest.fixture
def workspace(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


def test_a_bare_repro_runs_every_stage_and_says_where_things_are(first):
    _, stages, output = first
    assert sorted(stages) == sorted(STAGES)
    assert "artifacts/policy" in output and "artifacts/report/index.html" in output
    assert not re.search(r"Traceback|INFO|WARNING|Warning|it/s", output)


def test_a_second_repro_runs_only_stamp(workspace):
    assert repro(workspace)[0] == ["stamp"]


def test_dvc_shows_metrics_and_plots(workspace):
    shown = json.loads(command(workspace, "dvc", "metrics", "show", "--json").stdout)
    metrics = shown[""]["data"]["metrics.json"]["data"]
    assert 0 <= metrics["base"]["holdout"]["accuracy"] <= 1
    assert 0 <= metrics["trained"]["holdout"]["accuracy"] <= 1
    command(workspace, "dvc", "plots", "show")
    assert '"iteration": "3"' in (workspace / "dvc_plots/index.html").read_text()


def test_a_new_learning_rate_keeps_the_pilot_and_the_base_evaluation(workspace):
    configure(workspace, {"update.learning_rate": 1e-3})
    assert repro(workspace, "train", "evaluate_base")[0] == ["stamp", "train"]


def test_a_new_format_weight_keeps_the_rollouts(workspace):
    configure(workspace, {"verify.format_weight": 0.1})
    assert repro(workspace, "advantage")[0] == ["stamp", "verify", "advantage"]


def test_one_seed_gives_the_same_hashes_anywhere_and_another_seed_others(first, new_workspace):
    elsewhere, expected = new_workspace(), hashes(first[0])
    command(elsewhere, "rlvr", "run")
    assert hashes(elsewhere) == expected
    configure(elsewhere, {"seed": 1})
    repro(elsewhere, "train")
    same = {path for path, md5 in hashes(elsewhere).items() if md5 == expected[path]}
    assert "artifacts/problems" in same
    assert not same & {"artifacts/policy", "artifacts/rollouts", "artifacts/pilot/rollouts.parquet"}


def test_an_emptied_lock_file_is_explained_and_nothing_is_trained_again(workspace):
    before = contents(workspace / "artifacts")
    (workspace / "dvc.lock").write_text("")
    output = command(workspace, "rlvr", "run").stdout
    assert "dvc.lock was empty or damaged" in output and "starting afresh" not in output
    assert contents(workspace / "artifacts") == before


def test_a_fresh_clone_pulls_everything_and_continues_the_run(workspace, tmp_path):
    command(workspace, "dvc", "remote", "add", "--default", "store", tmp_path / "store")
    command(workspace, "git", "add", ".")
    command(workspace, "git", "commit", "-m", "Train")
    command(workspace, "dvc", "push")
    clone = tmp_path / "clone"
    command(tmp_path, "git", "clone", workspace, clone)
    command(clone, "dvc", "pull")
    assert contents(clone / "artifacts") == contents(workspace / "artifacts")
    assert repro(clone)[0] == ["stamp"]
    for place in (workspace, clone):
        configure(place, {"train.iterations": 4})
        assert "resuming at 4\n" in repro(place, "train")[1]
    assert contents(clone / "artifacts") == contents(workspace / "artifacts")
