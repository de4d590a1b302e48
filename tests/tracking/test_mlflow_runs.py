"""One MLflow run for each experiment, on MLflow's real store."""

import json
import shutil
import tarfile
from collections import OrderedDict
from pathlib import Path

import pytest

from rlvr.flows.compare.flow import compare
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import NOTE, connect
from rlvr.stages.evaluate.results import read_evaluation
from support.flows import evaluate, prepare, train, whole_run
from support.tiny import write_tiny_problems
from support.workspaces import configure, contents, train_here

pytestmark = pytest.mark.usefixtures("plain_flows")
HELD_OUT = "Held-out accuracy/holdout"
RELEASED = Path(__file__).parents[1] / "pipeline/stored/format-1-tracked.tar.xz"


@pytest.fixture(scope="module")
def finished(new_workspace):
    return whole_run(new_workspace({"train.iterations": 2}))


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    """MLflow's client remembers each run's folder, and copies of a workspace share run ids."""
    monkeypatch.setattr(
        "mlflow.tracking._tracking_service.utils._artifact_repos_cache", OrderedDict()
    )


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace")


def runs(workspace):
    """All that MLflow has of each run, by its name, the oldest first."""
    client, experiment = connect(workspace / ".rlvr")
    return {
        run.info.run_name: {
            "id": (id := run.info.run_id),
            "info": (run.info.status, run.info.end_time),
            "params": run.data.params,
            "tags": run.data.tags,
            "points": {
                name: [(point.step, point.value) for point in client.get_metric_history(id, name)]
                for name in run.data.metrics
            },
            "files": contents(Path(run.info.artifact_uri.removeprefix("file://"))),
            "inputs": [each.dataset.name for each in run.inputs.dataset_inputs],
        }
        for run in reversed(client.search_runs([experiment]))
    }


def accuracy(workspace):
    return read_evaluation(workspace / "artifacts/evaluation/trained").sets["holdout"].accuracy


def test_a_run_leads_with_held_out_accuracy_and_holds_its_report_samples_and_origin(finished):
    (run,) = runs(finished).values()
    names = [HELD_OUT, f"{HELD_OUT} low", f"{HELD_OUT} high"]
    assert list(run["points"])[:3] == names and min(run["points"]) == HELD_OUT
    assert [run["points"][name][-1] for name in names] == [(2, x) for x in accuracy(finished)]
    links, result, *_ = run["tags"][NOTE].split("\n\n")
    assert links.startswith("[report.html](#/")
    assert result.startswith(f"**Accuracy on holdout: {accuracy(finished).value:.3f} (")
    assert run["files"].keys() == {
        *("report.html", "samples.json", "curves.csv"),
        *("params.yaml", "run.json", "code/quick.py"),
    }
    page = run["files"]["report.html"].decode()
    assert "model ./model ·" in page and "unfinished" not in page
    assert run["files"]["curves.csv"] == (finished / "artifacts/curves.csv").read_bytes()
    table = json.loads(run["files"]["samples.json"])
    assert {"prompt", "response", "reward"} <= set(table["columns"]) and len(table["data"]) == 64
    assert sorted(run["inputs"]) == ["holdout", "problems.jsonl"]
    policy = Path(run["tags"]["policy"].removeprefix("file://"))
    assert contents(policy) == contents(finished / "artifacts/policy") != {}


def test_the_recorded_settings_and_code_train_the_same_policy_from_nothing(finished, new_workspace):
    (run,) = runs(finished).values()
    fresh = new_workspace({"seed": 5})
    (fresh / "params.yaml").write_bytes(run["files"]["params.yaml"])
    (fresh / "quick.py").write_bytes(run["files"]["code/quick.py"])
    policies = [contents(each / "artifacts/policy") for each in (finished, train_here(fresh))]
    assert policies[0] == policies[1]


def test_running_a_finished_experiment_again_changes_nothing(workspace):
    before = runs(workspace)
    assert runs(whole_run(workspace)) == before


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"train.iterations": 1}, "iterations=1 · grpo+hadw seed 0"),
        ({"evaluate.temperature": 0.5}, "evaluate.temperature=0.5 · grpo+hadw seed 0"),
        ({"update.learning_rate": 0.02, "seed": 1}, "learning_rate=0.02 · grpo+hadw seed 1"),
        ({"algorithm": "dapo", "verify.timeout": 9}, "dapo+hadw seed 0"),
    ],
)
def test_another_experiment_gets_a_run_named_by_what_sets_it_apart(workspace, change, name):
    before = runs(workspace)
    configure(workspace, change)
    after = runs(whole_run(workspace))
    assert after.pop(name)["points"][HELD_OUT][-1][1] == accuracy(workspace).value
    assert after == before


def test_new_data_under_the_old_name_is_told_apart_by_its_digest(workspace):
    write_tiny_problems(workspace / "problems.jsonl", count=27)
    _, name = runs(train_here(workspace))
    assert name == f"data={Spec(workspace).identity.problems[:6]} · grpo+hadw seed 0"


def test_a_longer_run_is_the_same_run_and_keeps_what_the_user_wrote_there(workspace):
    (before,) = runs(workspace).values()
    client, _ = connect(workspace / ".rlvr")
    client.update_run(before["id"], name="mine")
    client.set_tag(before["id"], NOTE, "promising")
    configure(workspace, {"train.iterations": 3})
    ((name, run),) = runs(whole_run(workspace)).items()
    assert (name, run["tags"][NOTE], run["info"][0]) == ("mine", "promising", "FINISHED")
    assert [step for step, _ in run["points"][HELD_OUT]] == [0, 2, 3]


@pytest.mark.parametrize("iterations", [1, 3])
def test_a_comparisons_run_is_untouched_by_another_length(new_workspace, monkeypatch, iterations):
    workspace = new_workspace({"train.iterations": 2})
    with monkeypatch.context() as trial:
        trial.setenv("DVC_EXP_NAME", "grpo-hadw-seed0")
        before = runs(whole_run(workspace))
    configure(workspace, {"train.iterations": iterations})
    after = runs(whole_run(workspace))
    own = after.pop(f"iterations={iterations} · grpo+hadw seed 0")
    assert after == before
    assert [step for step, _ in own["points"]["reward"]] == list(range(1, iterations + 1))
    assert own["points"][HELD_OUT][1:] == [(iterations, accuracy(workspace).value)]


def test_an_evaluation_that_comes_out_otherwise_does_not_overwrite_a_result(workspace, monkeypatch):
    before = runs(workspace)
    monkeypatch.setattr("rlvr.stages.evaluate.stage.derive_seed", lambda *_: 1)
    evaluate(workspace)
    evaluate(workspace)
    after = runs(workspace)
    assert after.pop("grpo+hadw seed 0 (2)")["info"][0] == "FINISHED" and after == before


def test_a_copied_workspace_keeps_its_files_to_itself(finished, workspace):
    before = contents(finished / ".rlvr/mlflow-files")
    configure(workspace, {"train.iterations": 3})
    train(workspace)
    assert contents(finished / ".rlvr/mlflow-files") == before
    (curves,) = workspace.glob(".rlvr/mlflow-files/*/artifacts/curves.csv")
    assert curves.read_text().count("\n") == 4


def test_a_store_that_refuses_files_still_gets_the_figures(new_workspace, capsys):
    workspace = new_workspace({"train.iterations": 2})
    (workspace / ".rlvr/mlflow-files").write_text("not a folder")
    (run,) = runs(train_here(workspace)).values()
    assert (run["info"][0], len(run["points"]["reward"])) == ("FINISHED", 2)
    assert capsys.readouterr().out.count("MLflow did not take the run's files") == 1


def test_a_restart_blames_what_the_user_changed_not_what_an_experiment_did(workspace, capsys):
    copy = shutil.copytree(workspace, workspace.parent / "copy")
    experiment = workspace / ".dvc/tmp/exps/one"
    experiment.parent.mkdir(parents=True)
    configure(copy.rename(experiment), {"seed": 1, "update.kl": 0.1})
    with pytest.MonkeyPatch.context() as variables:
        variables.setenv("DVC_ROOT", str(workspace))
        train(experiment)
    capsys.readouterr()
    configure(workspace, {"update.kl": 0.1})
    train(workspace)
    assert "starting afresh, because update.kl changed\n" in capsys.readouterr().out
    configure(workspace, {"advantage.hadw.enabled": False})
    train(workspace)
    assert "because advantage.hadw.enabled changed\n" in capsys.readouterr().out


@pytest.fixture
def released(tmp_path):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / ".dvc").mkdir()
    return tmp_path


def test_format_1_runs_open_and_publishing_one_again_leaves_all_as_they_are(released, capsys):
    before = runs(released)
    assert [len(run["points"].get("reward", ())) for run in before.values()] == [2, 0, 2, 2]
    prepare(released)
    train(released)
    compare(released, ["grpo", "grpo,update.kl=0.1"], 1, [])
    (link,) = [line for line in capsys.readouterr().out.splitlines() if "compare-runs" in line]
    assert [run["id"] in link for run in before.values()] == [False, False, True, True]
    assert runs(released) == before


def test_a_format_1_run_is_added_to_by_its_own_continuation_alone(released):
    before = runs(released)
    configure(released, {"advantage.hadw.enabled": False, "train.iterations": 3})
    after = runs(train_here(released))  # on the journal of the trial `grpo seed 0`
    assert len(after.pop("iterations=3 · grpo seed 0")["points"]["reward"]) == 3
    assert after == before
    configure(released, {"advantage.hadw.enabled": True})
    old, new = before.pop("grpo+hadw seed 0"), runs(whole_run(released))["grpo+hadw seed 0"]
    assert (new["id"], new["points"]["reward"][:2]) == (old["id"], old["points"]["reward"])
    assert len(new["points"]["reward"]) == 3 and "params.yaml" in new["files"]
    assert [step for step, _ in new["points"]["eval/holdout/accuracy"]] == [0, 2, 3]
    assert all(runs(released)[name] == run for name, run in before.items())


def test_a_format_1_run_is_not_continued_by_one_that_is_evaluated_otherwise(released):
    before = runs(released)
    configure(released, {"train.iterations": 3, "evaluate.samples": 8})
    after = runs(whole_run(released))
    (new,) = (after.pop(name) for name in after.keys() - before.keys())
    assert [step for step, _ in new["points"][HELD_OUT]] == [0, 3]
    assert after == before


def test_a_launchers_tags_that_are_no_json_do_not_stop_training(workspace, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_RUN_CONTEXT", "team=a")
    configure(workspace, {"train.iterations": 3})
    (run,) = runs(train_here(workspace)).values()
    assert len(run["points"]["reward"]) == 3
    assert "warning: MLFLOW_RUN_CONTEXT is left out" in capsys.readouterr().out
