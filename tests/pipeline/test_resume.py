"""Stopping, damaging, extending and replaying runs, measured by the bytes of an unbroken run."""

import errno
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rlvr.flows.run.adopt import adopt_published
from rlvr.flows.run.spec import Spec
from rlvr.flows.run.upkeep import drop_journals, promote_policy, replay_policy
from rlvr.flows.tracking.mlflow_runs import connect
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.errors import UserError
from rlvr.stages.worker.local import Worker
from support import kills
from support.flows import advantage, prepare, rollout, train, update, verify
from support.workspaces import configure, contents, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_flows")]
STATEFUL = kills.STATEFUL | {"train.iterations": 4}


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    return train_here(new_workspace(STATEFUL))


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


@pytest.fixture
def sampled(monkeypatch):
    """Counts the calls to the engine."""
    calls, real = [], Worker.sample
    monkeypatch.setattr(Worker, "sample", lambda *given: calls.append(1) or real(*given))
    return calls


def journal(workspace):
    return Spec(workspace).journal


def artifacts(workspace):
    return contents(workspace / "artifacts")


def test_two_plus_two_iterations_equal_four_in_one_mlflow_run(new_workspace, unbroken, capsys):
    workspace = train_here(new_workspace(STATEFUL | {"train.iterations": 2}))
    configure(workspace, {"train.iterations": 4})
    train(workspace)
    assert "resuming at 3" in capsys.readouterr().out
    assert artifacts(workspace) == artifacts(unbroken)
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    history = client.get_metric_history(run.info.run_id, "reward")
    assert sorted(point.step for point in history) == [1, 2, 3, 4]


def test_stops_within_and_between_epochs_keep_the_order_of_problems(new_workspace):
    changes = {"data.holdout": 18, "rollout.prompts": 2, "train.iterations": 7}
    whole, broken = train_here(new_workspace(changes)), new_workspace(changes)
    for stop in (3, 4, 7):
        configure(broken, {"train.iterations": stop})
        train_here(broken)
    assert artifacts(broken) == artifacts(whole)
    files = sorted((broken / "artifacts/rollouts").iterdir())
    order = [row.problem_id for file in files for row in list(Batch(file)) if row.sample == 0]
    assert len(order) == 14 and len(set(order[:6])) == len(set(order[6:12])) == 6


def test_one_more_iteration_runs_alone_and_a_new_rate_reuses_nothing(finished, sampled, capsys):
    configure(finished, {"train.iterations": 5})
    train(finished)
    assert len(sampled) == 1
    configure(finished, {"update.learning_rate": 1e-3})
    train(finished)
    assert len(sampled) == 1 + 5
    assert "starting afresh, because update.learning_rate changed" in capsys.readouterr().out


def test_the_length_is_part_of_the_key_only_under_a_decaying_schedule(finished):
    def key(changes):
        configure(finished, changes)
        return journal(finished).key

    machine = {
        "compute.micro_batch_tokens": 9,
        "train.checkpoint_every": 1,
        "compute.device": "auto",
    }
    assert key({}) == key({"train.iterations": 9}) == key(machine)
    assert key({"update.schedule": "cosine"}) != key({"train.iterations": 10})


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda file: file.unlink(), "Checkpoint 4 lacks policy/model.safetensors"),
        (
            lambda file: file.write_bytes(file.read_bytes()[:-4] + b"oops"),
            "Checkpoint 4 has a damaged",
        ),
    ],
)
def test_a_broken_checkpoint_gives_way_to_the_one_before_and_stored_samples(
    finished, unbroken, sampled, capsys, harm, message
):
    harm(journal(finished).checkpoint(4) / "policy/model.safetensors")
    train(finished)
    output = capsys.readouterr().out
    assert message in output and "resuming at 3; iterations up to 4 replay" in output
    assert not sampled and artifacts(finished) == artifacts(unbroken)


def test_a_truncated_table_is_named_and_deleting_it_mends_the_run(finished, unbroken):
    file = journal(finished).files(2).table("rollouts")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(UserError, match=r"0002\.parquet is damaged.*delete it"):
        train(finished)
    file.unlink()
    train(finished)
    assert artifacts(finished) == artifacts(unbroken)


def test_rollouts_that_come_out_differently_take_their_sequel_along(finished, monkeypatch):
    before, real = artifacts(finished), Worker.sample

    def otherwise(worker, requests, *rest):
        return real(worker, [replace(each, seed=each.seed // 2) for each in requests], *rest)

    monkeypatch.setattr(Worker, "sample", otherwise)
    journal(finished).files(2).table("rollouts").unlink()
    train(finished)
    replay_policy(finished, 4, finished / "replayed")
    assert contents(finished / "replayed") == contents(finished / "artifacts/policy")
    assert artifacts(finished)["policy/model.safetensors"] != before["policy/model.safetensors"]
    kept = contents(journal(finished).folder / "set-aside-1")
    assert kept["checkpoints/0004/policy/model.safetensors"] == before["policy/model.safetensors"]
    assert "rollouts/0003.parquet" in kept and "rewards/0001.parquet" not in kept


def test_a_mismatch_names_the_file_whose_deletion_lets_the_run_go_on(finished, monkeypatch):
    configure(finished, {"train.iterations": 5})
    real, file = Worker.sample, journal(finished).files(5).table("rollouts")
    with monkeypatch.context() as patch:
        patch.setattr(
            Worker, "sample", lambda worker, asked, most, *_: real(worker, asked, most, 3)
        )
        with pytest.raises(UserError, match=f"disagree.*delete {re.escape(str(file))}"):
            train(finished)
    file.unlink()
    train(finished)
    assert "rollouts/0005.parquet" in artifacts(finished)


def test_evaluating_a_finished_run_replays_each_iteration_once_at_most(finished, monkeypatch):
    replayed, real = [], Worker.update
    monkeypatch.setattr(
        Worker, "update", lambda *given: replayed.append(given[0].version + 1) or real(*given)
    )
    shutil.rmtree(journal(finished).checkpoint(2))
    configure(finished, {"evaluate.every": 1})
    train(finished)
    assert replayed == [1, 2, 3]


def test_a_run_made_with_vllm_is_finished_without_it_too(finished, sampled):
    record = json.loads(journal(finished).record.read_text())
    record["software"]["vllm"] = "vllm 0.32.0"
    journal(finished).record.write_text(json.dumps(record))
    train(finished)
    assert not sampled


def test_train_adopts_a_pulled_run_also_after_a_restart_here(
    new_workspace, unbroken, sampled, capsys
):
    workspace = train_here(new_workspace(STATEFUL | {"train.iterations": 1}))
    train(workspace, "restart")
    shutil.copytree(unbroken / "artifacts", workspace / "artifacts", dirs_exist_ok=True)
    configure(workspace, {"train.iterations": 4})
    train(workspace)
    assert "adopted run" in capsys.readouterr().out and len(sampled) == 2
    assert artifacts(workspace) == artifacts(unbroken)


def test_files_of_a_newer_format_are_refused_and_left_alone(finished):
    table, record = journal(finished).files(1).table("rollouts"), journal(finished).record
    Batch.of(list(Batch(table))).write(table, "", format=3)
    before = contents(journal(finished).folder)
    with pytest.raises(UserError, match=r"0001\.parquet has format 3.*Upgrade"):
        train(finished)
    assert contents(journal(finished).folder) == before
    record.write_text(json.dumps({"format": 3}))
    with pytest.raises(UserError, match=r"run\.json has format 3"):
        train(finished)


def test_a_disk_that_fills_up_loses_nothing(finished, unbroken, monkeypatch):
    shutil.rmtree(journal(finished).checkpoint(4))
    shutil.rmtree(finished / "artifacts/checkpoint")
    earlier = contents(journal(finished).folder / "checkpoints")

    def fill_up(self, folder):
        (folder / "half").write_text("written")
        Path("/dev/full").write_text("more")

    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match="The disk is full") as caught,
    ):
        patch.setattr(Worker, "save", fill_up)
        train(finished)
    assert os.strerror(errno.ENOSPC) in str(caught.value.__cause__)
    assert contents(journal(finished).folder / "checkpoints") == earlier
    train(finished)
    assert artifacts(finished) == artifacts(unbroken)


def test_too_little_disk_is_found_before_training(new_workspace, sampled, monkeypatch):
    workspace, usage = new_workspace(), shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    with pytest.raises(UserError, match="GB free, and this run needs"):
        train_here(workspace)
    assert not sampled


def test_running_out_of_memory_names_the_budget_and_a_lower_one_resumes(
    finished, sampled, monkeypatch, capsys
):
    import torch

    from rlvr.stages.policy.model import Policy

    real = Policy.hidden

    def hidden(policy, pack):
        if pack.computed > 12:
            torch.empty(2**60, dtype=torch.uint8)  # refused by the allocator at once
        return real(policy, pack)

    monkeypatch.setattr(Policy, "hidden", hidden)
    configure(finished, {"train.iterations": 5})
    with pytest.raises(UserError, match=r"Out of memory.*compute\.micro_batch_tokens"):
        train(finished)
    configure(finished, {"compute.micro_batch_tokens": 12})
    train(finished)
    assert capsys.readouterr().out.count("resuming at 5") == 2
    assert len(sampled) == 1 and journal(finished).checkpoints()[0] == 5


def test_a_second_run_in_one_folder_is_refused(finished):
    with journal(finished).locked(), pytest.raises(UserError, match="Another process"):
        train(finished)


def test_flows_that_each_start_from_files_give_the_resident_loops_bytes(new_workspace, unbroken):
    workspace = new_workspace(STATEFUL)
    prepare(workspace)
    for iteration in range(1, 5):
        for flow in (rollout, verify, advantage, update):
            flow(workspace, iteration)
    for pattern in ("*/*.parquet", "summaries/*", "checkpoints/0004/**/*"):
        expected = contents(journal(unbroken).folder, pattern)
        assert expected and contents(journal(workspace).folder, pattern) == expected


@pytest.mark.parametrize("iteration", [2, 4])
def test_replay_rebuilds_a_policy_from_published_files_alone(
    finished, unbroken, sampled, iteration
):
    shutil.rmtree(finished / ".rlvr/runs")
    replay_policy(finished, iteration, finished / "rebuilt")
    expected = contents(journal(unbroken).checkpoint(iteration) / "policy")
    assert not sampled and contents(finished / "rebuilt") == expected


def test_replay_refuses_what_is_not_stored_and_overwrites_nothing(finished):
    with pytest.raises(UserError, match="has 4 stored iterations"):
        replay_policy(finished, 5, finished / "rebuilt")
    with pytest.raises(UserError, match="exists already"):
        replay_policy(finished, 1, finished / "model")


def test_fewer_iterations_publish_the_earlier_policy_and_keep_the_later(finished, sampled):
    configure(finished, {"train.iterations": 3})
    train(finished)
    assert sorted(contents(finished / "artifacts/rollouts"))[-1] == "0003.parquet"
    assert not sampled and journal(finished).checkpoints() == [4, 3, 2]


@pytest.mark.parametrize("with_checkpoint", [True, False])
def test_published_files_become_a_journal_that_continues(
    new_workspace, unbroken, sampled, with_checkpoint
):
    changes = {"train.iterations": 3, "train.publish_checkpoint": with_checkpoint}
    workspace = train_here(new_workspace(STATEFUL | changes))
    assert (workspace / "artifacts/checkpoint/manifest.json").exists() == with_checkpoint
    shutil.rmtree(workspace / ".rlvr/runs")
    assert "adopted" in adopt_published(workspace / "artifacts", workspace / ".rlvr/runs")
    configure(workspace, {"train.iterations": 4, "train.publish_checkpoint": True})
    train(workspace)
    assert len(sampled) == 4 and artifacts(workspace) == artifacts(unbroken)


def test_a_finished_run_is_republished_until_it_is_cleaned(finished, unbroken, sampled):
    shutil.rmtree(finished / "artifacts/policy")
    train(finished)
    drop_journals(finished, keep=1)
    train(finished)
    assert not sampled and artifacts(finished) == artifacts(unbroken)
    drop_journals(finished, keep=0)
    assert adopt_published(finished / "artifacts", finished / ".rlvr/runs") is None
    train(finished)
    assert len(sampled) == 4 and artifacts(finished) == artifacts(unbroken)


def test_a_promoted_policy_starts_the_next_run(finished, capsys):
    policy = contents(finished / "artifacts/policy")
    folder = promote_policy(finished)
    assert "start anew" in capsys.readouterr().out
    assert not any(file.stat().st_mode & 0o222 for file in folder.rglob("*") if file.is_file())
    train_here(finished)
    assert "starting afresh, because model, seed changed" in capsys.readouterr().out
    assert Spec(finished).base_model == folder
    assert contents(folder) == policy != contents(finished / "artifacts/policy")
