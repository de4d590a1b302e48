"""Snapshots, the best policy, and stopping early."""

import json
import shutil
from types import SimpleNamespace

import pytest
from transformers import AutoModelForCausalLM

from rlvr.flows.report import report
from rlvr.flows.run import keeping
from rlvr.flows.run.branch import stop_here
from rlvr.flows.run.experiment import stored_evaluation
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import NOTE, connect
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import read_evaluation
from rlvr.stages.worker.local import Worker
from support.flows import evaluate, prepare, train, whole_run
from support.steering import artifacts, give
from support.workspaces import configure, contents, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_flows")]
KEEPING = {
    "train.iterations": 5,
    "train.checkpoint_every": 5,
    "train.snapshot_every": 2,
    "train.publish": "best",
    "evaluate.every": 1,
    "evaluate.samples": 16,
    "update.learning_rate": 1e-2,
    "train.changes": [{"after": 3, "set": {"advantage.function": "worse.py:worse"}}],
}
WORSE = "def worse(rewards, scores, lengths):\n    return 9 * (rewards.mean() - rewards)\n"


def made(new_workspace, settings):
    workspace = new_workspace(settings)
    (workspace / "worse.py").write_text(WORSE)
    return workspace


def scores(workspace):
    folders = sorted((workspace / "artifacts/evaluation/during").iterdir())
    return [read_evaluation(each).sets["holdout"].accuracy.value for each in folders]


@pytest.fixture(scope="module")
def finished(new_workspace):
    """It gets better, and is then trained to get worse."""
    return whole_run(made(new_workspace, KEEPING))


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace")


def test_the_best_is_published_and_every_score_that_picked_it_says_so(workspace, capsys):
    best = scores(workspace).index(max(scores(workspace))) + 1
    assert best < 5
    give(workspace, "replay", "--to", best, "--out", "replayed")
    assert contents(workspace / "artifacts/policy") == contents(workspace / "replayed")
    metrics = json.loads((workspace / "metrics.json").read_text())["trained"]["holdout"]
    assert metrics["picked_the_best"] and metrics["accuracy"] == max(scores(workspace))
    report(workspace)
    give(workspace, "export", "policy", "out")
    evaluate(workspace)
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    assert run.data.metrics["best/iteration"] == best
    pages = [(workspace / f).read_text() for f in ("artifacts/report/index.html", "out/README.md")]
    assert all("flatters" in text for text in (*pages, run.data.tags[NOTE]))
    assert (
        f"after iteration {best}</div>" in pages[0]
        and capsys.readouterr().out.count("flatters") == 2
    )
    assert f"(picked the best) at {best}" in give(workspace, "runs")
    assert len(list(Spec(workspace).journal.folder.glob("best/*"))) == 1
    assert ("worse.py" in pages[1].partition("## Training")[2]) == (best > 3)


@pytest.mark.parametrize("with_checkpoint", [True, False])
def test_a_run_that_published_its_best_goes_on_elsewhere_from_its_last(
    finished, workspace, work, with_checkpoint
):
    configure(workspace, {"train.publish_checkpoint": with_checkpoint})
    train(workspace)
    shutil.rmtree(workspace / ".rlvr/runs")
    before = artifacts(workspace)
    train(workspace)
    assert not work and artifacts(workspace) == before
    configure(workspace, {"train.publish": "last"})
    train(workspace)
    last = Spec(finished).journal.checkpoint(5) / "policy"
    assert contents(workspace / "artifacts/policy") == contents(last)
    assert work.count("update") == (0 if with_checkpoint else 5)


def test_a_snapshot_that_another_run_left_in_artifacts_is_not_adopted(finished, workspace):
    folder = workspace / "artifacts/snapshots"
    shutil.copytree(folder / "0004", folder / "0002", dirs_exist_ok=True)
    shutil.rmtree(workspace / ".rlvr/runs")
    train(workspace)
    assert artifacts(workspace) == artifacts(finished)


def test_a_branch_gets_the_best_of_its_shared_iterations_free_or_is_told_the_cost(
    new_workspace, work, capsys, monkeypatch
):
    def accuracy(folder, *conditions):
        """Iteration 1 is good, and only the trunk's third is better."""
        value = 2 if folder == trunk.evaluation(3) else folder.name == "0001"
        scores = {"holdout": SimpleNamespace(accuracy=SimpleNamespace(value=value))}
        return stored_evaluation(folder, *conditions) and SimpleNamespace(sets=scores)

    workspace = new_workspace({"evaluate.every": 1, "train.publish": "best"})
    prepare(workspace)
    trunk = Spec(workspace).journal
    monkeypatch.setattr(keeping, "stored_evaluation", accuracy)
    train(workspace)
    for rate, updates in ((1e-4, 1), (1e-5, 2)):
        give(workspace, "branch", "--at", 2, f"update.learning_rate={rate}")
        work.clear()
        train(workspace)
        said = capsys.readouterr().out
        assert work.count("update") == updates and "is that after iteration 1" in said
        assert ("publishing replays 1 update" in said) == (updates == 2)
        for folder in workspace.glob(".rlvr/runs/*/best"):
            shutil.rmtree(folder)


def test_a_snapshot_is_a_model_and_is_made_again_if_damaged(finished, workspace, capsys):
    folder = workspace / "artifacts/snapshots"
    assert sorted(each.name for each in folder.iterdir()) == ["0002", "0004"]
    assert AutoModelForCausalLM.from_pretrained(folder / "0002").config.hidden_size == 32
    (Spec(workspace).journal.snapshot(4) / "policy/model.safetensors").write_text("damaged")
    train(workspace)
    assert "Snapshot 0004 has a damaged" in capsys.readouterr().out
    assert artifacts(workspace) == artifacts(finished)


@pytest.mark.parametrize("lora", [0, 2])
def test_new_evaluation_settings_replay_only_where_nothing_serves_and_say_so_first(
    new_workspace, work, capsys, lora
):
    settings = {"train.iterations": 4, "train.snapshot_every": 1, "model.lora.rank": lora}
    scoring = {"evaluate.every": 1, "evaluate.temperature": 0.6, "evaluate.top_k": 3}
    fresh, workspace = (train_here(new_workspace(settings | each)) for each in (scoring, {}))
    configure(workspace, scoring)
    work.clear()
    train(workspace)
    assert work == ["sample"] * 4 and artifacts(workspace) == artifacts(fresh)
    assert "replay" not in capsys.readouterr().out
    shutil.rmtree(Spec(workspace).journal.folder / "snapshots")
    configure(workspace, {"train.snapshot_every": 0, "evaluate.temperature": 0.5})
    train(workspace)
    said = capsys.readouterr().out
    assert work.count("update") == 2 and said.index("replays 2 updates") < said.index(
        "iteration 1,"
    )


def test_a_snapshot_with_the_optimizer_state_starts_a_branch_at_no_cost_also_in_a_clone(
    new_workspace, work
):
    settings = {"train.snapshot_every": 1, "train.snapshot_optimizer": True}
    workspace = train_here(new_workspace(settings | {"evaluate.every": 1}))
    shutil.rmtree(workspace / ".rlvr/runs")
    work.clear()
    assert "replayed" not in give(workspace, "branch", "--at", 1, "verify.format_weight=1")
    configure(workspace, {"train.stop_after": 1})
    train(workspace)
    assert not work
    configure(workspace, {"train.stop_after": None})
    train(workspace)
    assert work.count("update") == 2
    fresh = new_workspace()
    shutil.copy(workspace / "params.yaml", fresh)
    assert artifacts(train_here(fresh)) == artifacts(workspace)


def test_stopping_early_under_a_cosine_schedule_publishes_the_policy_as_it_stands(
    new_workspace, monkeypatch, work
):
    settings = {"update.schedule": "cosine", "train.iterations": 5}
    whole, stopped, real = (
        train_here(new_workspace(settings)),
        new_workspace(settings),
        Worker.update,
    )
    with pytest.raises(UserError, match="has trained 0 iterations"):
        stop_here(stopped, None)

    def interrupted(worker, batch):
        if worker.version == 3:
            raise KeyboardInterrupt
        return real(worker, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Worker, "update", interrupted)
        train_here(stopped)
    with Spec(stopped).journal.locked(), pytest.raises(UserError, match="Another process"):
        stop_here(stopped, None)
    work.clear()
    assert stop_here(stopped, None) == 3
    train(stopped)
    assert work == ["update"]
    give(whole, "replay", "--to", 3, "--out", "third")
    assert contents(stopped / "artifacts/policy") == contents(whole / "third")
    configure(stopped, {"train.stop_after": None})
    train(stopped)
    assert artifacts(stopped) == artifacts(whole)
