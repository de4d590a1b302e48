"""Whole runs with episodes: what is stored is never played again, and what makes another run."""

import csv
import json
import shutil
import signal

import psutil
import pytest

from rlvr.flows.run.record import identity_in
from rlvr.flows.run.spec import Spec
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.errors import UserError
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.verifier import Verifier
from support import flows
from support.episodes import EXAMPLES, TALKER, chat_tokenizer, talking_workspace
from support.kills import Moment, results, rlvr
from support.processes import survivors
from support.reference import settings
from support.steering import give
from support.workspaces import configure, contents, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_flows")]
SMALL = {"rollout.prompts": 2, "rollout.group_size": 4, "evaluate.samples": 1, "update.kl": 0.05}


@pytest.fixture(scope="module")
def unbroken(new_workspace, plain_flows):
    return train_here(talking_workspace(new_workspace, SMALL))


@pytest.fixture
def workspace(unbroken, tmp_path):
    copy = shutil.copytree(unbroken, tmp_path / "workspace")
    (copy / "steps.log").write_text("")
    return copy


def steps(workspace):
    return len((workspace / "steps.log").read_text())


def turns(workspace, *iterations):
    return sum(
        sum(Batch(workspace / f"artifacts/rollouts/{n:04}.parquet")["turns"]) for n in iterations
    )


def test_each_turn_is_one_step_and_the_run_learns_from_the_environments_reward(unbroken):
    assert steps(unbroken) == turns(unbroken, 1, 2, 3)
    with (unbroken / "artifacts/curves.csv").open() as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert all(row["turns"] > 2 and row["tool_calls"] >= 1 and row["length"] < 24 for row in rows)
    assert all(row["grad_norm"] > 0 and row["mismatch"] < 1e-4 for row in rows)


def test_replay_resume_and_rescore_call_no_tool(workspace, unbroken, tmp_path):
    give(workspace, "replay", "--to", 3, "--out", tmp_path / "replayed")
    assert contents(tmp_path / "replayed") == contents(workspace / "artifacts/policy")
    give(workspace, "rescore", "verify.truncated=mask")
    assert "assistant\n" in give(workspace, "samples")
    journal = Spec(workspace).journal
    for folder in (workspace / "artifacts/checkpoint", *map(journal.checkpoint, (2, 3))):
        shutil.rmtree(folder)
    flows.train(workspace)
    assert results(workspace) == results(unbroken) and steps(workspace) == 0


@pytest.mark.parametrize("moment", [r"rollouts/.*0002", r"advantages/.*0003"])
def test_a_killed_run_ends_byte_identical(moment, unbroken, new_workspace, prefect):
    workspace = talking_workspace(new_workspace, SMALL)
    flows.prepare(workspace)
    assert rlvr(workspace, "train", kill_at=Moment(moment)) == -signal.SIGKILL
    stored = {int(file.stem) for file in workspace.glob(".rlvr/runs/*/rollouts/0*.parquet")}
    (workspace / "steps.log").write_text("")
    assert not survivors(
        [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(workspace)]
    )
    assert stored and rlvr(workspace, "train") == 0
    assert results(workspace) == results(unbroken)
    assert steps(workspace) == turns(unbroken, *{1, 2, 3} - stored)


def test_what_makes_another_run_and_what_plays_the_pilot_again(workspace):
    def after(changes, **files):
        before, text = Spec(workspace), (workspace / "params.yaml").read_text()
        configure(workspace, changes)
        for name, code in files.items():
            (workspace / f"{name}.py").write_text(code)
        now = Spec(workspace)
        (workspace / "params.yaml").write_text(text)
        stages = [s for s in ("rollout", "evaluate") if now.stamps[s] != before.stamps[s]]
        return now.identity.differences(before.identity), stages

    both, files = ["rollout", "evaluate"], "environment files, or a length limit of its episodes"
    assert after({"data.max_prompt_tokens": 99}) == ([files], both)
    assert after({"rollout.step_timeout": 5, "rollout.concurrency": 1}) == ([], [])
    assert after({"rollout.max_turns": 3}) == (["rollout.max_turns"], both)
    assert after({"rollout.stop": []}) == (["rollout.stop"], both)
    assert after({"update.loss": "loss.py:loss"}, loss="def loss(inputs): ...")[1] == []
    assert after({}, talker=TALKER + "import helper", helper="") == ([files], both)
    assert after({}, helper="# edited") == ([files], both)


def test_turn_limits_count_only_where_there_are_episodes(new_workspace):
    workspace = new_workspace()
    for source, counts in (
        ("problems.jsonl", False),
        ({"path": "problems.jsonl", "environment": "builtin:calculator"}, True),
    ):
        configure(workspace, {"data.train": source, "rollout.max_turns": 8})
        before = Spec(workspace).stamps
        configure(workspace, {"rollout.max_turns": 2})
        assert (Spec(workspace).stamps != before) == counts


def test_a_branch_takes_another_environment_and_a_users_loss(workspace):
    shutil.copy(EXAMPLES.parent / "losses/gmpo.py", workspace)
    (workspace / "brief.py").write_text(TALKER.replace(">= 2 + size % 3", ">= 1"))
    changes = ["rollout.environment=brief.py:Talker", "update.loss=gmpo.py:loss"]
    give(workspace, "branch", "--at", 2, *changes)
    flows.train(workspace)
    spec = Spec(workspace)
    assert steps(workspace) == turns(workspace, 3) == 8
    assert identity_in(json.loads(spec.journal.record.read_text())).key == spec.identity.key


def test_evaluation_plays_episodes_in_the_workspace_and_outside_it(workspace, tmp_path):
    flows.evaluate(workspace, "base")
    flows.evaluate(workspace)
    assert json.loads((workspace / "metrics.json").read_text())["trained"]["holdout"]["turns"] >= 2
    given = ["--model", "artifacts/policy", "--data", "problems.jsonl", "--limit", 2]
    said = give(workspace, "evaluate", *given, "--max-tokens", 400, "--out", tmp_path / "out")
    assert "turns" in said and min(Batch(tmp_path / "out/rollouts/problems.parquet")["turns"]) >= 2


def prepared(workspace):
    flows.prepare(workspace)
    return [
        ProblemSet(workspace / f"artifacts/problems/{n}.parquet").all()
        for n in ("train", "holdout")
    ]


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"stones": n},
        lambda n: {"prompt": "Guess my word.", "answer": f"word {n}"},
        lambda n: {"prompt": "Play the game, as well as you can."},
    ],
    ids=["no prompt", "one prompt", "equal rows"],
)
def test_an_environments_rows_are_problems_whatever_they_share(row, workspace):
    write_rows(workspace / "problems.jsonl", map(row, range(12)))
    train, held = prepared(workspace)
    assert (len(train), len(held), len({each.id for each in train})) == (8, 4, 8)


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def test_an_environments_rows_keep_their_golds_and_their_holdout(workspace):
    rows = [{"input": f"What is {n} + {n}?", "target": 2 * n} for n in [*range(12), 3]]
    write_rows(workspace / "problems.jsonl", [row | {"page": n} for n, row in enumerate(rows)])
    played = [[(each.id, each.answer) for each in one] for one in prepared(workspace)]
    configure(workspace, {"rollout.environment": None})
    assert played == [[(each.id, each.answer) for each in one] for one in prepared(workspace)]
    assert all(answer for _, answer in played[0])


@pytest.mark.parametrize("prompt", ["What is {0} + {0}?", "Guess my number."])
def test_an_eval_problem_stays_out_of_training_whatever_its_other_cells(prompt, workspace):
    rows = [{"prompt": prompt.format(n), "answer": 2 * n} for n in [*range(12), 0, 1]]
    write_rows(workspace / "problems.jsonl", [row | {"page": n} for n, row in enumerate(rows)])
    write_rows(workspace / "test.jsonl", rows[:1])
    configure(workspace, {"data.eval": {"holdout": "test.jsonl"}})
    train, _ = prepared(workspace)
    assert sorted(int(each.answer) for each in train) == list(range(2, 24, 2))


def test_a_cell_that_only_an_environment_reads_is_in_the_runs_key(workspace):
    def key(hint):
        rows = [{"prompt": f"Say {n}.", "answer": f"{hint}\n#### {n}"} for n in range(9)]
        write_rows(workspace / "problems.jsonl", rows)
        flows.prepare(workspace)
        return Spec(workspace).identity.key

    assert key("one hint") != key("another")


def test_the_game_runs_from_its_own_rows(new_workspace):
    game = {"data.train": "nim.py:problems", "rollout.environment": "nim.py:Nim"}
    game |= {"rollout.max_turns": 3, "rollout.max_tokens": 800, "train.iterations": 1}
    workspace = talking_workspace(new_workspace, SMALL | game)
    shutil.copy(EXAMPLES / "nim.py", workspace)
    assert turns(train_here(workspace), 1) == 24 and "Stones left" in give(workspace, "samples")
    assert "not audited" in give(workspace, "audit")


def test_a_prefill_is_prompt_and_its_open_box_is_graded(workspace):
    configure(workspace, {"rollout.environment": None})
    _, before = prepared(workspace)
    configure(workspace, {"data.prefill": r"So \boxed{"})
    _, after = prepared(workspace)
    assert [each.id for each in after] == [each.id for each in before]
    assert chat_tokenizer("qwen3").decode(after[0].prompt_ids).endswith(r"So \boxed{")
    with Verifier(settings({"verify.strict": True}).verify, UserCode(workspace)) as verifier:
        attempts = [(after[0], f"{each}}}.") for each in (after[0].answer, 9)]
        assert [each.correct for each in verifier.grade(attempts)] == [True, False]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rollout.environment": "builtin:python"}, "goes in rollout.tools"),
        ({"rollout.tools": ["builtin:search"]}, "is not file.py:function"),
        ({"rollout.tools": ["a.py:add", "b.py:add"]}, "two tools are named add"),
        ({"rollout.stop": [""]}, "1 to 256 characters"),
    ],
)
def test_a_wrong_setting_is_named(changes, cause):
    with pytest.raises(UserError, match=cause):
        settings(changes)
