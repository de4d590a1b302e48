"""The whole pipeline under real DVC."""

import json
import os
import random
import re
import signal
import subprocess
import time

import pytest

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.params.load import read_yaml
from support.batches import token_lists
from support.first_run import with_own_reward
from support.flows import train
from support.processes import wait_for
from support.workspaces import (
    command,
    configure,
    contents,
    environment,
    heavy_imports,
    without_imports,
)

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


@pytest.fixture
def workspace(finished_workspace, forked_stages):
    return finished_workspace


def test_a_bare_repro_runs_every_stage_and_says_where_things_are(first_run):
    output = without_imports(first_run.output)
    assert sorted(re.findall(r"Running stage '(\w+)'", output)) == sorted(STAGES)
    assert "artifacts/policy" in output and "artifacts/report/index.html" in output
    assert not re.search(r"Traceback|INFO|WARNING|Warning|it/s", output)


def test_a_bare_repro_has_one_prefect_server_which_ends_with_it(first_run):
    assert (first_run.servers, first_run.survivors) == (1, [])
    assert not list(first_run.workspace.glob(".rlvr/serving*"))


def test_calls_to_its_own_server_pass_the_users_proxy_by(first_run):
    assert not first_run.proxy_was_called


def test_a_lock_file_that_git_is_told_to_ignore_everywhere_is_written_and_tracked(first_run):
    assert "?? dvc.lock\n" in first_run.git_status


def test_each_stage_imports_only_what_it_uses(first_run):
    model = {"torch", "transformers", "sympy"}
    allowed = {
        "stamp": set(),
        "prepare": {"prefect", "transformers", "datasets"},
        "rollout": {"prefect", *model},
        "verify": {"prefect", "sympy"},  # in the workers that grade
        "advantage": {"prefect"},
        "evaluate --policy base": {"prefect", *model},
        "train": {"prefect", "mlflow", *model},
        "evaluate": {"prefect", "mlflow", *model},
        "report": {"prefect"},
    }
    _, *parts = re.split(r"(?m)^> rlvr (.*)$", first_run.output)
    outputs = dict(zip(parts[::2], parts[1::2], strict=True))
    for stage, libraries in allowed.items():
        imported = heavy_imports(outputs[stage])
        assert imported <= libraries, stage
        assert ("torch" in imported) == ("torch" in libraries), stage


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


def test_a_run_elsewhere_that_is_killed_in_every_stage_gives_the_same_hashes(
    forked_stages, first_run, new_workspace
):
    workspace = with_own_reward(new_workspace({"verify.verifier": "auto"}))
    rng, killed = random.Random(0), set()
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
                wait_for(lambda: any(workspace.glob(".rlvr/runs/*/rollouts/0002.parquet")), dvc)
            elif "stamp" not in stage:  # it is over at once, and DVC's own writing is not atomic
                time.sleep(rng.uniform(0, 0.15))
            os.killpg(dvc.pid, signal.SIGKILL)
    assert dvc.returncode == 0 and len(killed) == len(STAGES)
    assert hashes(workspace) == hashes(first_run.workspace)


def test_another_seed_keeps_the_problems_and_draws_other_samples(first_run, workspace):
    configure(workspace, {"seed": 1})
    assert repro(workspace, "rollout")[0] == ["stamp", "rollout"]
    pilot = "artifacts/pilot/rollouts.parquet"
    ours, first = (list(Batch(each / pilot)) for each in (workspace, first_run.workspace))
    assert token_lists(ours) != token_lists(first)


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
    assert "resuming at 4\n" in repro(clone, "train")[1]
    train(workspace)
    assert contents(clone / "artifacts") == contents(workspace / "artifacts")


def test_a_rate_that_is_edited_while_train_runs_is_trained_by_the_next_run(workspace):
    def rate():
        return json.loads((workspace / "artifacts/summaries/0003.json").read_text())[
            "learning_rate"
        ]

    edit = (
        "Path('params.yaml').write_text(Path('params.yaml').read_text().replace('0.003', '0.004'))"
    )
    (workspace / "edits.py").write_text(
        "from pathlib import Path\ncalls = []\ndef f(rewards, *_):\n    calls.append(1)\n"
        f"    if len(calls) == 5: {edit}  # past the pilot's four groups\n"
        "    return rewards - rewards.mean()\n"
    )
    configure(workspace, {"advantage.function": "edits.py:f"})
    repro(workspace, "train")
    assert (rate(), read_yaml(workspace / "params.yaml")["update"]["learning_rate"]) == (3e-3, 4e-3)
    assert repro(workspace, "train")[0] == ["stamp", "train"] and rate() == 4e-3
