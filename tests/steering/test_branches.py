"""A run with a history of changes, against the same params.yaml from nothing."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
from statistics import fmean

import pytest
from safetensors.torch import load_file

from rlvr.flows.run import software
from rlvr.flows.run.branch import stop_here
from rlvr.flows.run.spec import Spec
from rlvr.flows.run.upkeep import promote_policy, replay_policy
from rlvr.flows.tracking.mlflow_runs import NOTE, connect
from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.responses import verify_params
from rlvr.stages.evaluate.standalone import standalone_params
from rlvr.stages.params.load import load_params
from support.flows import prepare, train, whole_run
from support.kills import STATEFUL, Moment, rlvr
from support.steering import BRIEF, artifacts, asked, disk, give, write_other_problems
from support.workspaces import configure, contents, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_flows")]
TRUNK = STATEFUL | {"update.kl": 0, "train.keep_checkpoints": 3, "advantage.hadw.anchor": "window"}
"""Six iterations, with checkpoints after 2, 4 and 6."""
FIRST = [
    *("update.learning_rate=1e-3", "update.kl=0.1", "update.betas=[0.5, 0.9]", "rollout.prompts=3"),
    'verify.rewards.brief={function: "brief.py:brief", weight: 0.5}',
]
SECOND = ["algorithm=dapo", "data.train=other.jsonl", "rollout.max_tokens=6", "seed=5"]


def with_files(workspace):
    (workspace / "brief.py").write_text(BRIEF)
    write_other_problems(workspace / "other.jsonl")
    return workspace


def from_nothing(new_workspace, workspace):
    fresh = with_files(new_workspace())
    shutil.copy(workspace / "params.yaml", fresh)
    return fresh


def curves(workspace):
    rows = csv.DictReader((workspace / "artifacts/curves.csv").read_text().splitlines())
    return [{name: float(value) for name, value in row.items() if value} for row in rows]


@pytest.fixture(scope="module")
def trunk(new_workspace):
    return train_here(with_files(new_workspace(TRUNK)))


@pytest.fixture
def workspace(trunk, tmp_path):
    return shutil.copytree(trunk, tmp_path / "workspace")


@pytest.fixture(scope="module")
def twice(trunk, tmp_path_factory):
    """Branched between two checkpoints, and that branch at one."""
    workspace = shutil.copytree(trunk, tmp_path_factory.mktemp("twice") / "workspace")
    give(workspace, "branch", "--at", 3, *FIRST)
    train_here(workspace)
    give(workspace, "branch", "--at", 4, *SECOND, "train.iterations=7")
    return whole_run(workspace)


def test_a_run_branched_twice_is_what_its_params_yaml_gives_from_nothing(twice, new_workspace):
    fresh = whole_run(from_nothing(new_workspace, twice))
    assert len(list(twice.glob(".rlvr/runs/*/"))) == 3 and len(asked(fresh)) == 7
    assert artifacts(twice) == artifacts(fresh)


def test_so_it_is_when_killed_on_the_way(twice, workspace, prefect):
    """The second branch starts while the first is unfinished."""

    def kill_at(*patterns):
        for pattern in patterns:
            assert rlvr(workspace, "train", kill_at=Moment(pattern)) == -signal.SIGKILL, pattern

    give(workspace, "branch", "--at", 3, *FIRST)
    kill_at(r"\.partial/rewards/\.0002", r"snapshots/\.0003\.partial/", r"summaries/\.0005")
    give(workspace, "branch", "--at", 4, *SECOND, "train.iterations=7")
    prepare(workspace)
    kill_at(r"questions\.parquet\.partial", r"advantages/\.0006")
    assert artifacts(whole_run(workspace)) == artifacts(twice)


def test_the_first_iterations_are_the_trunks_and_all_state_goes_on(trunk, twice):
    shared = contents(trunk / "artifacts", "*/000[123].*")
    assert len(shared) == 12 and shared.items() < artifacts(twice).items()
    rows = curves(twice)
    (state,) = (twice / "artifacts/checkpoint/optimiser").iterdir()
    steps = {int(value) for name, value in load_file(state).items() if name.endswith("/step")}
    assert steps == {sum(row["steps"] for row in rows)}
    assert rows[3]["anchor"] == pytest.approx(fmean(row["accuracy"] for row in rows[:4]))
    # From the initial model. From the policy at the change, it would start at 0.
    assert "kl" not in rows[2] and rows[3]["kl"] > 1e-3
    assert [row["learning_rate"] for row in rows[2:4]] == pytest.approx([3e-3, 1e-3])
    assert ["reward_brief" in row for row in rows[2:4]] == [False, True]


def test_no_problem_is_skipped_or_repeated_when_the_batch_or_the_seed_changes(trunk, workspace):
    give(workspace, "branch", "--at", 2, "rollout.prompts=3", "seed=9")
    before, after = asked(trunk), asked(train_here(workspace))
    assert list(map(len, after)) == [4, 4, 3, 3, 3, 3]
    assert sum(after, []) == sum(before, [])[:20] and len(set(sum(after, []))) == 20  # noqa: RUF017
    third = (contents(each / "artifacts", "rollouts/0003*") for each in (trunk, workspace))
    assert next(third) != next(third)


def test_new_data_starts_a_whole_pass_and_keeps_its_own_prompts(twice):
    later = ProblemSet(twice / "artifacts/problems/train/0004.parquet")
    first_draws = [id for ids in asked(twice)[4:] for id in ids]
    assert len(later) == 7 and len({*first_draws}) == 7
    for iteration, terms in {4: 3, 5: 2}.items():
        shown = give(twice, "samples", "--json", "--iteration", iteration).splitlines()[0]
        assert len(json.loads(shown)["prompt"].split("+")) == terms


def test_new_data_leaves_out_what_is_held_out_and_holds_out_no_more(workspace):
    (workspace / "all.jsonl").write_text((workspace / "problems.jsonl").read_text())
    give(workspace, "branch", "--at", 2, "data.train=all.jsonl")
    prepare(workspace)
    assert len(Spec(workspace).problems_at(3)) == 20
    give(workspace, "branch", "--at", 2, "data.train={path: other.jsonl, holdout: 2}")
    with pytest.raises(UserError, match="has a `holdout` in the change after 2"):
        prepare(workspace)


def test_the_optimizers_settings_change_too(trunk, workspace):
    give(workspace, "branch", "--at", 4, "update.betas=[0, 0]", "train.iterations=5")
    (file,) = (train_here(workspace) / "artifacts/checkpoint/optimiser").iterdir()
    state = load_file(file)  # with no decay, it is the last gradient and its square
    first, second = (state[f"model.norm.weight/{part}"] for part in ("exp_avg", "exp_avg_sq"))
    assert first.any() and first.square().allclose(second, atol=0)


def test_ten_branches_from_a_checkpoint_cost_only_what_they_add(workspace, work):
    runs, trunk = workspace / ".rlvr/runs", Spec(workspace).journal
    before = disk(runs)
    for number in range(10):
        said = give(workspace, "branch", "--at", 4, f"update.kl=0.{number}1", "train.iterations=5")
        assert "replayed" not in said
        train(workspace)
    # The trunk has drawn iteration 5 already, from the same policy.
    assert work == ["update"] * 10
    one = disk(trunk.checkpoint(4)) + sum(map(len, contents(trunk.folder, "*/0005.*").values()))
    assert 10 * disk(trunk.checkpoint(4)) < disk(runs) - before < 10 * (one + 15_000)


def test_a_replay_is_announced_first_and_paid_once(workspace, work, capsys):
    said = give(workspace, "branch", "--at", 3, "rollout.temperature=0.9", "train.iterations=4")
    tokens = f"{curves(workspace)[2]['tokens_computed']:,.0f}"
    assert f"so 1 update ({tokens} tokens) will be replayed first" in said and not work
    train(workspace)
    assert "resuming at 3; iterations up to 3 replay" in (said := capsys.readouterr().out)
    assert said.index("that takes 1 update") < said.index("iteration  reward")
    assert work == ["update", "sample", "update"]
    assert "replayed" not in give(workspace, "branch", "--at", 3, "rollout.temperature=0.8")
    train(workspace)
    assert work[3:] == ["sample", "update"]


def test_an_edit_that_restarts_offers_a_command_that_keeps_the_work(workspace, work, capsys):
    configure(workspace, {"update.learning_rate": 1e-4, "train.stop_after": 1})
    train(workspace)
    said = capsys.readouterr().out
    assert "starting afresh, because update.learning_rate changed\n" in said
    (offer,) = re.findall(r"give: rlvr (branch --at 5 update.learning_rate=0.0001)\n", said)
    assert "1 to 5 are shared" in give(workspace, *shlex.split(offer))
    work.clear()
    train(workspace)
    assert [row["learning_rate"] for row in curves(workspace)[4:]] == pytest.approx([3e-3, 1e-4])
    assert "sample" not in work


def test_the_trunk_is_the_run_that_params_yaml_described_and_no_other_stored_one(new_workspace):
    workspace = new_workspace({"train.iterations": 2})
    for rate in (1e-2, 3e-3):
        configure(workspace, {"update.learning_rate": rate})
        train_here(workspace)
    for record in sorted(workspace.glob(".rlvr/runs/*/run.json"), key=os.path.getmtime)[::-1]:
        record.touch()  # as if a comparison had used the first since
    own = Spec(workspace).journal.key
    configure(workspace, {"update.learning_rate": 1e-3})
    assert f"with run {own}" in give(workspace, "branch", "--at", 1, "update.learning_rate=1e-3")
    back = ["update.learning_rate=3e-3", "train.iterations=3"]
    give(train_here(workspace), "branch", "--at", 2, *back)
    rates = map(load_params(workspace / "params.yaml").at, (1, 2, 3))
    assert [each.update.learning_rate for each in rates] == [3e-3, 1e-3, 3e-3]


def test_other_data_in_the_place_of_a_changes_is_not_taken_for_it(twice, tmp_path):
    workspace = shutil.copytree(twice, tmp_path / "workspace")
    give(workspace, "branch", "--at", 4, "data.train=problems.jsonl")
    assert "1 to 4 are shared" in give(workspace, "branch", "--at", 6, "update.kl=0.3")
    with pytest.raises(UserError, match="after 4 needs `rlvr prepare`"):
        train(workspace)


def test_after_an_upgrade_that_restarts_branches_share_the_new_trunk(workspace, work, monkeypatch):
    def branch(kl):
        give(workspace, "branch", "--at", 2, f"update.kl={kl}", "train.iterations=3")
        work.clear()
        train(workspace)
        return work.count("update")

    assert [branch(0.1), branch(0.2)] == [1, 1]
    real = software.metadata.version
    monkeypatch.setattr(software.metadata, "version", lambda n: "99" if n == "sympy" else real(n))
    configure(workspace, {"train.on_software_change": "restart"})
    assert [branch(0.1), branch(0.2)] == [3, 1]


def test_a_reward_that_was_edited_in_place_is_named_before_anything_is_trained(workspace):
    (workspace / "quick.py").write_text("def grade(response, row):\n    return 1\n")
    said = give(workspace, "branch", "--at", 4, "update.kl=0.1")
    assert "Iteration 1 will be trained again: reward files changed" in said and "code/" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([2, "model.name=other"], "model.name cannot change"),
        ([6, "seed=1"], "The run ends at iteration 6.*add train.iterations=12"),
        ([2, "data.train=absent.csv"], "absent.csv does not exist"),
        ([2, "verify.verifier=brief.py:absent"], "defines no absent"),
    ],
)
def test_a_branch_that_cannot_be_leaves_params_yaml_alone(trunk, words, message):
    before = contents(trunk, "*.yaml")
    with pytest.raises(UserError, match=message):
        give(trunk, "branch", "--at", *words)
    assert contents(trunk, "*.yaml") == before


def test_going_back_to_the_trunk_trains_nothing_even_if_only_its_branch_is_stored(
    trunk, twice, tmp_path, work
):
    workspace = shutil.copytree(twice, tmp_path / "workspace")
    shutil.rmtree(workspace / ".rlvr/runs" / Spec(trunk).journal.key)
    give(workspace, "branch", "--at", 3, "--replace")
    assert not load_params(workspace / "params.yaml").train.changes
    configure(workspace, {"train.stop_after": 3})
    train(workspace)
    assert not work and len(curves(workspace)) == 3


def test_the_listing_is_a_tree_with_changes_accuracy_and_the_disk_that_each_adds(twice):
    _, _, *lines = give(twice, "runs").splitlines()
    keys = Spec(twice).identity.ancestry
    starts = [f"  - {keys[0]}", f"    - {keys[1]}", f"      * {keys[2]}"]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    assert lines[0].endswith("grpo+hadw, seed 0") and "after 3: rollout.prompts=3" in lines[1]
    assert (
        "after 3" not in lines[2] and "after 4: algorithm=dapo, data.train=other.jsonl" in lines[2]
    )
    held_out = json.loads((twice / "metrics.json").read_text())["trained"]["holdout"]["accuracy"]
    recent = fmean(row["accuracy"] for row in curves(twice)[2:])
    assert re.search(rf" 7 +{recent:.3f} +holdout {held_out:.3f} at 7 ", lines[2])
    sizes = [float(re.search(r"([\d.]+) MB", line)[1]) for line in lines]
    assert sum(sizes) == pytest.approx(disk(twice / ".rlvr/runs") / 1e6, abs=0.15)


def test_the_report_and_mlflow_mark_each_change(twice):
    client, experiment = connect(twice / ".rlvr")
    run, *_ = client.search_runs([experiment])
    history = sorted(client.get_metric_history(run.info.run_id, "changes"), key=lambda p: p.step)
    assert [point.value for point in history] == [0, 0, 0, 1, 2, 2, 2]
    assert (
        "after 4: algorithm=dapo" in run.info.run_name and "algorithm=dapo" in run.data.tags[NOTE]
    )
    give(twice, "report", "--unfinished")
    page = (twice / ".rlvr/report.html").read_text()
    assert page.count("<title>after 3: ") > 4 and page.count("<title>after 4: ") > 4


def test_a_clone_rebuilds_and_branches_a_published_branch(twice, tmp_path, work):
    clone = shutil.copytree(twice, tmp_path / "clone", ignore=shutil.ignore_patterns("runs"))
    assert stop_here(shutil.copytree(clone, tmp_path / "another"), 5) == 5
    replay_policy(clone, 7, clone / "replayed")
    assert contents(clone / "replayed") == contents(twice / "artifacts/policy")
    work.clear()
    give(clone, "branch", "--at", 7, "algorithm=grpo", "train.iterations=8")
    train(clone)
    assert work == ["sample", "update"]


def test_cleaning_spares_the_trunk_of_a_branch_that_stays_or_is_yet_to_start(workspace):
    trunk = Spec(workspace).journal
    give(workspace, "branch", "--at", 4, "data.train=other.jsonl", "train.iterations=5")
    assert f"run {trunk.key} stays" in give(workspace, "clean")
    train_here(workspace)
    assert "dropped 0" in give(workspace, "clean", "--keep", 1)
    with Spec(workspace).journal.locked():
        assert "dropped 0" in give(workspace, "clean")
    assert trunk.reached() == 6 and "dropped 2" in give(workspace, "clean")


def test_evaluate_grade_and_audit_take_the_verifier_of_the_branch(workspace):
    (workspace / "lax.py").write_text("def grade(response, row):\n    return 1\n")
    give(workspace, "branch", "--at", 4, "verify.verifier=lax.py:grade")
    file = workspace / "params.yaml"
    assert standalone_params(file, {}).verify.verifier == "lax.py:grade"
    assert verify_params(file, None).verifier == "lax.py:grade"
    assert "cheats are paid more than chance" in give(workspace, "audit")


def test_a_file_system_without_links_gets_copies(workspace, monkeypatch, work):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    give(workspace, "branch", "--at", 4, "update.kl=0.1", "train.iterations=5")
    train(workspace)
    assert work == ["update"]


def test_training_after_promote_meets_the_problems_in_another_order(trunk, workspace):
    configure(workspace, {"train.iterations": 1})
    promote_policy(workspace)
    assert asked(train_here(workspace))[0] != asked(trunk)[0]


@pytest.mark.parametrize(("name", "at"), [("format-1", 1), ("format-1-unfinished", 3)])
def test_a_run_of_format_1_can_be_branched_and_its_branch_too(stored, name, at, work, capsys):
    workspace = stored(name)
    (trunk,) = workspace.glob(".rlvr/runs/*/")
    before, last = contents(trunk), f"train.iterations={at + 2}"
    for after in (at, at + 1):
        said = give(
            workspace, "branch", "--at", after, f"update.learning_rate=1e-{after + 3}", last
        )
        assert f"1 to {after} are shared" in said
        train_here(workspace)
    shared = contents(trunk, f"*/000[1-{at}]*.parquet")
    assert shared and shared.items() < artifacts(workspace).items() and contents(trunk) == before
    assert "afresh" not in capsys.readouterr().out
    replay_policy(workspace, at + 2, workspace / "replayed")
    assert len(give(workspace, "runs").splitlines()) == 5
