"""Evaluation in a real workspace: a tiny model and MLflow."""

import json
import shutil

import pytest

from rlvr.flows.evaluate import evaluate_if_due
from rlvr.flows.report import report
from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.resources import Run
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import connect
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import read_evaluation
from support.flows import evaluate, prepare, train
from support.workspaces import configure, contents, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_flows")]
SETTINGS = {"train.iterations": 2, "evaluate.samples": 8, "update.learning_rate": 0.02}


@pytest.fixture(scope="module")
def finished(new_workspace):
    workspace = new_workspace(SETTINGS | {"evaluate.every": 1})
    prepare(workspace)
    evaluate(workspace, "base")
    train(workspace)
    evaluate(workspace)
    return workspace


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace")


def figures(workspace, folder):
    return read_evaluation(workspace / "artifacts/evaluation" / folder).sets["holdout"]


def test_metrics_json_has_both_policies(finished):
    metrics = json.loads((finished / "metrics.json").read_text())
    assert list(metrics) == ["base", "trained"]
    for policy, sets in metrics.items():
        assert sets["holdout"]["accuracy"] == figures(finished, policy).accuracy.value


def test_the_published_policy_answers_as_the_one_in_training_did(finished):
    folder = finished / "artifacts/evaluation"
    assert contents(folder / "trained") == contents(folder / "during/0002")
    assert contents(folder / "trained") != contents(folder / "base")


def test_mlflow_has_one_accuracy_a_step(finished):
    client, experiment = connect(finished / ".rlvr")
    [run] = client.search_runs([experiment])
    history = client.get_metric_history(run.info.run_id, "eval/holdout/accuracy")
    assert sorted((point.step, point.value) for point in history) == [
        (step, figures(finished, folder).accuracy.value)
        for step, folder in enumerate(["base", "during/0001", "trained"])
    ]


def test_evaluating_does_not_change_training(finished, new_workspace):
    plain = train_here(new_workspace(SETTINGS))
    assert list(contents(plain / "artifacts/evaluation/during")) == [".keep"]
    for folder in ("artifacts/rollouts", "artifacts/policy"):
        assert contents(plain / folder) == contents(finished / folder) != {}


def test_the_base_evaluation_is_the_same_for_any_algorithm_and_records_no_run(
    finished, new_workspace
):
    other = new_workspace(SETTINGS | {"algorithm": "dapo", "advantage.hadw.enabled": False})
    prepare(other)
    evaluate(other, "base")
    base = "artifacts/evaluation/base"
    assert contents(other / base) == contents(finished / base)
    client, experiment = connect(other / ".rlvr")
    assert not client.search_runs([experiment])
    assert not (other / ".rlvr/runs").exists()


def test_a_stored_evaluation_loads_no_model(copy, monkeypatch):
    monkeypatch.delattr(ResidentPolicy, "load")
    before = contents(copy / ".rlvr/runs", "*/evaluations/**/*")
    with Run(Spec(copy)) as run:
        evaluate_if_due(run, 1)
    assert contents(copy / ".rlvr/runs", "*/evaluations/**/*") == before != {}


def test_new_settings_evaluate_earlier_iterations_again_and_refuse_an_old_base(copy):
    configure(copy, {"evaluate.samples": 2})
    train(copy)
    assert figures(copy, "during/0001").samples == 2
    with pytest.raises(UserError, match="--policy base"):
        evaluate(copy)


def test_the_run_ends_with_accuracy_and_where_things_are(copy, capsys):
    report(copy)
    before, after = (figures(copy, policy).accuracy.value for policy in ("base", "trained"))
    printed = capsys.readouterr().out
    assert f"holdout: accuracy {before:.3f} before, {after:.3f} after" in printed
    assert "vllm serve artifacts/policy)\nreport: artifacts/report/index.html" in printed
    assert "<svg" in (copy / "artifacts/report/index.html").read_text()
