"""The flows in one process, on a tiny model."""

import csv
import json
import shutil

import pyarrow.parquet as pq
import pytest

from rlvr.flows.report import report
from rlvr.flows.run.branch import stop_here
from rlvr.flows.run.spec import Spec
from rlvr.flows.run.upkeep import replay_policy
from rlvr.flows.tracking.mlflow_runs import connect, safe_name
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.samples import read_advantages, read_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.worker.local import Worker
from support.flows import advantage, evaluate, prepare, rollout, train, update, verify
from support.workspaces import configure, contents, train_here

pytestmark = pytest.mark.usefixtures("plain_flows")
LOGGED = {
    *("reward", "accuracy", "length", "truncated", "signal", "anchor", "entropy", "kl"),
    *("clip_share", "grad_norm", "mismatch", "tokens_computed", "reward_task"),
    *(f"seconds/{stage}" for stage in ("rollout", "verify", "advantage", "update")),
}


def curves(workspace):
    rows = csv.DictReader((workspace / "artifacts/curves.csv").read_text().splitlines())
    return [{name: float(value) for name, value in row.items()} for row in rows]


def run_pilot(workspace):
    for flow in (prepare, rollout, verify, advantage):
        flow(workspace)


@pytest.fixture(scope="module")
def trained(new_workspace):
    changes = {"train.iterations": 8, "update.kl": 0.001, "update.learning_rate": 0.01}
    return train_here(new_workspace(changes | {"verify.verifier": "auto"}))


def test_a_tiny_model_learns(trained):
    accuracy = [row["accuracy"] for row in curves(trained)]
    assert accuracy[0] < 0.2 and sum(accuracy[-2:]) / 2 > 0.45


def test_the_policy_loads_as_any_transformers_model(trained):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(trained / "artifacts/policy")
    model = AutoModelForCausalLM.from_pretrained(trained / "artifacts/policy")
    logits = model(**tokenizer("0+1+1=", return_tensors="pt")).logits
    assert tokenizer.decode(logits[0, -1].argmax()) != "2"
    assert contents(trained / "artifacts/policy", "*.safetensors") != contents(
        trained / "model", "*.safetensors"
    )


def test_no_artifact_holds_the_workspaces_path(trained):
    files = contents(trained / "artifacts")
    assert [name for name, content in files.items() if trained.name.encode() in content] == []


def test_only_the_last_two_checkpoints_are_kept(trained):
    assert Spec(trained).journal.checkpoints() == [8, 6]


def test_mlflow_has_the_settings_the_commit_and_every_iteration(trained):
    client, experiment = connect(trained / ".rlvr")
    (run,) = client.search_runs([experiment])
    assert run.info.status == "FINISHED"
    assert run.data.params["update.learning_rate"] == "0.01"
    assert len(run.data.tags["mlflow.source.git.commit"]) == 40
    assert run.data.metrics.keys() >= LOGGED
    history = client.get_metric_history(run.info.run_id, "accuracy")
    expected = [(row["iteration"], row["accuracy"]) for row in curves(trained)]
    assert sorted((point.step, point.value) for point in history) == expected


def test_metric_names_that_mlflow_refuses_are_logged_under_distinct_safe_ones(trained):
    sets = ["math (hard)", "math [hard]", "math _hard_", ".."]
    names = [f"eval/{name}/{figure}" for name in sets for figure in ("pass@4", "pass_at_4")]
    client, _ = connect(trained / ".rlvr")
    run = client.create_run(client.create_experiment("names")).info.run_id
    for index, name in enumerate(names):
        client.log_metric(run, safe_name(name), index)
    assert len(client.get_run(run).data.metrics) == len(names)


def test_train_adopts_the_pilot_and_never_samples_it_again(new_workspace, monkeypatch, capsys):
    workspace = new_workspace({"train.iterations": 1})
    run_pilot(workspace)
    assert "of groups have signal" in capsys.readouterr().out
    monkeypatch.delattr(Worker, "sample")
    train(workspace)
    for table in ("rollouts", "rewards", "advantages"):
        published = workspace / "artifacts" / table / "0001.parquet"
        assert (
            published.read_bytes() == (workspace / f"artifacts/pilot/{table}.parquet").read_bytes()
        )


def test_a_pilot_made_with_other_settings_is_not_adopted(new_workspace):
    workspace = new_workspace({"train.iterations": 1})
    run_pilot(workspace)
    configure(workspace, {"rollout.group_size": 3})
    train(workspace)
    assert len(read_rewards(workspace / "artifacts/rewards/0001.parquet")[0]) == 4 * 3


def test_update_refuses_another_policys_rollouts(new_workspace, trained):
    workspace = train_here(new_workspace({"train.iterations": 2}))
    stored = Spec(workspace).journal.files(2).table("rollouts")
    shutil.copy(trained / "artifacts/rollouts/0002.parquet", stored)
    with pytest.raises(UserError, match=r"0002\.parquet was sampled from the policy"):
        update(workspace, 2)


def test_dynamic_sampling_stores_each_draw_and_shares_the_pilot(new_workspace):
    workspace = new_workspace({"train.iterations": 1})
    run_pilot(workspace)
    configure(workspace, {"algorithm": "dapo", "advantage.max_draws": 8})
    train(workspace)
    draws = contents(workspace / "artifacts/rollouts")
    assert draws["0001.parquet"] == (workspace / "artifacts/pilot/rollouts.parquet").read_bytes()
    assert "0001.1.parquet" in draws
    rows, _ = read_advantages(workspace / "artifacts/advantages/0001.parquet")
    assert len(rows) == 32 * len(draws) == 32 * curves(workspace)[0]["draws"]
    assert sum(not row.masked for row in rows) == sum(row.advantage != 0 for row in rows) == 32


def test_a_model_with_more_output_rows_than_tokens_trains(new_workspace):
    from support.tiny import save_tiny_model

    workspace = new_workspace({"train.iterations": 2, "rollout.group_size": 16})
    save_tiny_model(workspace / "model", vocab_size=12)
    rollouts = list(Batch(train_here(workspace) / "artifacts/rollouts/0001.parquet"))
    assert max(token for each in rollouts for token in each.token_ids) >= 8
    assert sum(row["steps"] for row in curves(workspace)) > 0


@pytest.mark.parametrize(("verdict", "diagnosis"), [(False, "too hard"), (True, "too easy")])
def test_no_signal_brings_a_warning_and_then_a_stop(new_workspace, capsys, verdict, diagnosis):
    changes = {"verify.verifier": "fixed.py:grade", "train.patience": 2, "rollout.max_tokens": 30}
    workspace = new_workspace(changes)
    (workspace / "fixed.py").write_text(f"def grade(response, row):\n    return {verdict}\n")
    with pytest.raises(UserError, match=f"Stopped after 2 idle iterations.*{diagnosis}"):
        train_here(workspace)
    assert "warning: No group has signal" in capsys.readouterr().out


def test_a_wholly_masked_batch_warns_and_takes_no_step(new_workspace, capsys):
    masking = {"train.on_outage": "mask", "train.outage_wait": 0}
    workspace = new_workspace(
        {"verify.verifier": "broken.py:grade", "train.iterations": 1} | masking
    )
    (workspace / "broken.py").write_text("def grade(response, row):\n    raise OSError\n")
    train_here(workspace)
    assert "Every sample is masked" in capsys.readouterr().out
    assert curves(workspace)[0]["steps"] == 0


def test_prepare_names_the_file_that_lists_what_it_left_out(new_workspace, capsys):
    workspace = new_workspace()
    (workspace / "problems.jsonl").write_text(2 * (workspace / "problems.jsonl").read_text())
    prepare(workspace)
    assert "is listed in artifacts/problems/left_out.jsonl." in capsys.readouterr().out
    assert (workspace / "artifacts/problems/left_out.jsonl").read_text().count("duplicate") == 24


def test_a_prompt_that_overflows_the_context_is_found_before_iteration_1(new_workspace, work):
    workspace = new_workspace({"data.holdout": 0, "rollout.prompts": 1, "train.iterations": 1})
    with (workspace / "problems.jsonl").open("a") as file:
        file.write(json.dumps({"problem": "1+" * 255 + "=", "answer": "1"}) + "\n")
    prepare(workspace)
    for flow in (rollout, train):
        with pytest.raises(UserError, match=r"prompt of 511 tokens.*context of 512"):
            flow(workspace)
    assert work == []


def test_the_terminal_the_report_and_mlflow_give_the_variant_one_name(new_workspace, capsys):
    workspace = new_workspace({"algorithm": "dapo", "train.iterations": 1})
    prepare(workspace)
    capsys.readouterr()
    train(workspace)
    assert capsys.readouterr().out.startswith("dapo+hadw on ")
    for policy in ("base", "trained"):
        evaluate(workspace, policy)
    report(workspace)
    assert "Run report: dapo+hadw" in (workspace / "artifacts/report/index.html").read_text()
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    assert (run.info.run_name, run.data.tags["variant"]) == ("dapo+hadw seed 0", "dapo+hadw")


def test_settings_that_share_a_key_train_the_same_weights(new_workspace):
    idle = {"update.ratio": "product", "update.clip": "weight", "update.importance_sampling": False}
    one, other = (train_here(new_workspace(each)) for each in ({}, idle))
    assert Spec(one).journal.key == Spec(other).journal.key
    assert contents(one / "artifacts/policy") == contents(other / "artifacts/policy")


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_the_advice_of_a_run_that_lost_patience_keeps_the_run(new_workspace, work, schedule):
    workspace = new_workspace({"train.patience": 1, "update.schedule": schedule})
    (workspace / "quick.py").write_text("def grade(response, row): return 0\n")
    with pytest.raises(UserError, match=r"raise train\.patience.*`rlvr publish`"):
        train_here(workspace)
    assert stop_here(workspace, None) == 1
    train(workspace)
    assert len(curves(workspace)) == 1
    configure(workspace, {"train.patience": 9, "train.stop_after": None})
    train(workspace)
    assert work.count("sample") == 3


def test_damage_deep_in_an_early_table_is_found_before_it_is_replayed_or_published(
    trained, tmp_path
):
    workspace = shutil.copytree(trained, tmp_path / "copy")
    file = Spec(workspace).files(2).table("rollouts")
    column = pq.read_metadata(file).row_group(0).column(6)
    assert column.path_in_schema.startswith("logprobs")
    content = bytearray(file.read_bytes())
    content[column.data_page_offset + column.total_compressed_size - 9] ^= 1
    file.write_bytes(content)
    for use in (train, lambda folder: replay_policy(folder, 2, folder / "out")):
        with pytest.raises(UserError, match=r"0002\.parquet is damaged"):
            use(workspace)
    assert contents(workspace / "artifacts") == contents(trained / "artifacts")
