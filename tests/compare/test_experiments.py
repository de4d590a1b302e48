"""One real comparison, interrupted and run again, with a variant that fails."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from rlvr.flows.compare.flow import compare
from rlvr.flows.compare.trials import outdated, plan_trials
from rlvr.flows.run.record import TRIAL
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import connect, tagged_runs
from rlvr.stages.artifacts.atomic import write_json, write_text
from rlvr.stages.compare.variants import read_variants
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import read_yaml
from support.flows import train
from support.tiny import write_tiny_problems
from support.workspaces import command, configure, contents, environment, tiny_workspace, train_here

FORMULAS = """
def centred(rewards, scores, lengths):
    return rewards - rewards.mean()

def broken(rewards, scores, lengths):
    raise ValueError("no formula")
"""
BROKEN = "grpo,advantage.function=my formulas.py:broken"
OWN = "grpo+hadw,advantage.function=my formulas.py:centred"
COMPARE = ["rlvr", "compare", "grpo", BROKEN, OWN, "--seeds=1", "--set", "train.iterations=2"]


@pytest.fixture(scope="module")
def compared(forked_stages, new_workspace):
    workspace = new_workspace({"advantage.scaling": "none"})
    (workspace / "my formulas.py").write_text(FORMULAS)
    (workspace / "artifacts").mkdir()
    (workspace / "artifacts" / "mine.txt").write_text("mine")
    before = users_files(workspace)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(COMPARE, cwd=workspace, env=environment(), **pipes) as process:
        first = ""
        for line in process.stdout:
            first += line
            if "run 3 of 3" in first and line.startswith("> rlvr train"):
                process.terminate()
    second = command(workspace, *COMPARE, check=False)
    return SimpleNamespace(workspace=workspace, before=before, first=first, second=second)


def users_files(workspace):
    git = [
        command(workspace, "git", *words).stdout
        for words in (["status", "--short", "--branch", "--untracked-files=no"], ["stash", "list"])
    ]
    return git, contents(workspace, "*.*"), contents(workspace / "artifacts")


@pytest.mark.slow
def test_variants_share_the_pilot_and_the_base_evaluation(compared):
    output = compared.first + compared.second.stdout
    for stage in ("prepare", "rollout", "verify", "evaluate_base"):
        assert output.count(f"Running stage '{stage}'") == 1, output


@pytest.mark.slow
def test_an_interrupted_comparison_goes_on_where_it_stopped(compared):
    assert "Traceback" not in compared.first
    assert "run 1 of 3: grpo seed 0 is finished already" in compared.second.stdout
    assert compared.second.stdout.count("Running stage 'train'") == 1


@pytest.mark.slow
def test_a_failed_variant_fails_the_command_and_loses_no_other(compared):
    assert compared.second.returncode == 1
    assert f"error: 1 of 3 runs failed: {BROKEN} seed 0" in compared.second.stdout
    (file,) = compared.workspace.glob("comparisons/*/results.json")
    results = json.loads(file.read_text())
    assert results["missing"] == [f"{BROKEN} seed 0"]
    assert [(each["variant"], each["verdict"]) for each in results["differences"]] == [
        (OWN, "one seed supports no claim")
    ]


@pytest.mark.slow
def test_the_users_files_are_as_before(compared):
    assert users_files(compared.workspace) == compared.before


@pytest.mark.slow
def test_the_figures_are_those_of_dvcs_experiments(compared):
    (file,) = compared.workspace.glob("comparisons/*/results.json")
    results = json.loads(file.read_text())
    shown = json.loads(command(compared.workspace, "dvc", "exp", "show", "--json").stdout)
    experiments = {each["name"]: each["revs"][0]["data"] for each in shown[1]["experiments"]}
    for variant in ("grpo", OWN):
        experiment = experiments.pop(results["experiments"][variant]["0"])
        trained = experiment["metrics"]["metrics.json"]["data"]["trained"]["holdout"]
        assert results["accuracy"]["holdout"][variant]["0"] == pytest.approx(trained["accuracy"])
        assert experiment["outs"]["artifacts/checkpoint"]["nfiles"] == 1  # no optimiser state
    assert not experiments


@pytest.mark.slow
def test_mlflow_has_one_parent_whose_children_trained_as_they_are_named(compared):
    client, experiment = connect(compared.workspace / ".rlvr")
    runs = client.search_runs([experiment])
    (parent,) = [run for run in runs if "rlvr.comparison" in run.data.tags]
    children = {run.data.tags["variant"]: run for run in runs if run is not parent}
    assert children.keys() == {"grpo", OWN}
    for variant, run in children.items():
        assert run.info.run_name == f"{variant} seed 0"
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.params["advantage.hadw.enabled"] == json.dumps(variant == OWN)
        assert run.data.params["method.scaling"] == "std"
        assert {"iteration", "eval/holdout/accuracy"} <= run.data.metrics.keys()
        assert "report.html" in {each.path for each in client.list_artifacts(run.info.run_id)}
    assert (parent.info.status, len(parent.data.metrics)) == ("FAILED", 1)


@pytest.mark.slow
def test_the_parent_holds_the_verdict_and_a_table_whose_columns_stay_apart(compared):
    client, experiment = connect(compared.workspace / ".rlvr")
    (parent,) = tagged_runs(client, experiment, "rlvr.comparison")
    assert parent.data.tags["verdict"].startswith(f"{OWN} on holdout: one seed supports no claim")
    note = parent.data.tags["mlflow.note.content"]
    assert re.search(r"(?m)^ {4,}variant {2,}base {2,}trained {2,}by seed", note)
    assert "http" not in note  # so its links hold on any port
    files = {each.path for each in client.list_artifacts(parent.info.run_id)}
    assert files == {"index.html", "results.json", "differences.svg"}


def planned(workspace, words=("grpo", "grpo+hadw"), seeds=2):
    variants = read_variants(words, read_yaml(workspace / "params.yaml"))
    return [trial.folder for trial in plan_trials(workspace, variants, seeds)]


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("config.json", "model.safetensors"):  # only their digests are needed
        (tmp_path / "model" / name).write_text("{}")
    return tiny_workspace(tmp_path / "workspace", tmp_path / "model")


def test_more_seeds_more_variants_and_another_machine_reuse_finished_runs(workspace):
    before = planned(workspace)
    configure(workspace, {"compute.sampling_tokens": 999, "algorithm": "tic"})
    after = planned(workspace, ["dr_grpo", "grpo+hadw", "grpo"], seeds=3)
    assert len(set(after)) == 9
    assert set(before) < set(after)


def test_new_data_or_settings_reuse_no_finished_run(workspace):
    folders = planned(workspace)
    write_tiny_problems(workspace / "problems.jsonl", count=20)
    folders += planned(workspace)
    for change in ({"train.iterations": 4}, {"evaluate.samples": 2}, {"update.kl": 0.1}):
        configure(workspace, change)
        folders += planned(workspace)
    assert len(set(folders)) == 20


def test_a_missing_file_is_found_before_anything_trains(workspace):
    with pytest.raises(UserError, match="there is no file"):
        planned(workspace, ["grpo", "grpo,advantage.function=absent.py:f"])


def finish(trial, software, curves="iteration,accuracy\n1,0.5\n"):
    """The files that are kept of a trial, but its evaluations, under a name that format 1 gave."""
    folder = trial.folder.with_name(f"old-{trial.key}")
    spec = Spec(trial.folder.parents[2])
    write_json(folder / "run.json", {"key": "", "software": software})
    write_json(folder / "stamps.json", spec.stamps)
    write_text(folder / "params.yaml", json.dumps(trial.settings))
    write_text(folder / "curves.csv", curves)


def trials_of(workspace, seeds=1):
    variants = read_variants(["grpo", "grpo+hadw"], read_yaml(workspace / "params.yaml"))
    return plan_trials(workspace, variants, seeds)


def test_after_an_upgrade_finished_trials_are_kept_and_never_mixed_with_new_ones(workspace, capsys):
    for trial in trials_of(workspace):
        finish(trial, trial.software | {"sympy": "0.1"})
    assert outdated(trials_of(workspace), restart=False) == []
    assert "kept, although sympy changed" in capsys.readouterr().out
    more = trials_of(workspace, seeds=2)
    with pytest.raises(UserError, match=r"never mixes software, and sympy changed.*--restart"):
        outdated(more, restart=False)
    assert outdated(more, restart=True) == more[:2]


def test_a_trial_does_not_take_over_a_journal_of_other_software(
    new_workspace, plain_flows, monkeypatch
):
    workspace = train_here(new_workspace({"train.iterations": 1}))
    monkeypatch.setattr("rlvr.flows.run.software.metadata.version", lambda name: "99")
    monkeypatch.setenv(TRIAL, "grpo+hadw seed 0")
    with pytest.raises(UserError, match="never mixes software"):
        train(workspace)


@pytest.mark.parametrize(
    "curves", ["iteration,accuracy\n1,0.5\n2,\n3,0.75\n", "iteration,masked\n1,1.0\n"]
)
def test_a_wholly_masked_iteration_does_not_end_a_comparison(workspace, plain_flows, curves):
    for trial in trials_of(workspace):
        finish(trial, trial.software, curves)
    with tarfile.open(Path(__file__).parents[1] / "pipeline/stored/format-1.tar.xz") as archive:
        archive.extractall(workspace / "stored", filter="data")
    for trial in trials_of(workspace):
        shutil.copytree(workspace / "stored/artifacts/evaluation", trial.folder, dirs_exist_ok=True)
    compare(workspace, ["grpo", "grpo+hadw"], 1, [])
    (page,) = workspace.glob("comparisons/*/index.html")
    assert "holdout" in page.read_text() and "nan" not in re.findall(r"\w+", page.read_text())
