"""`rollout.lag: 1` with no overlap: the schedule, and all that is done with a stored run."""

import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch

from rlvr.flows.run.choosing import beliefs_before
from rlvr.flows.run.spec import Spec
from rlvr.stages.artifacts.samples import read_advantages
from rlvr.stages.errors import CompileError, UserError
from rlvr.stages.params.cautions import cautions
from rlvr.stages.report.findings import _mismatch
from rlvr.stages.report.published import read_journal
from rlvr.stages.worker.local import Worker
from support import flows
from support.episodes import talking_workspace
from support.kills import Moment, results, rlvr
from support.lag import LAGGED, assert_sampled_two_back, gap, policy_after, stored
from support.reference import gradient, plain_logprobs, settings
from support.steering import asked, give
from support.workspaces import configure, contents, train_here

pytestmark = pytest.mark.usefixtures("plain_flows")


@pytest.fixture(scope="module")
def unbroken(new_workspace, plain_flows):
    return train_here(new_workspace(LAGGED))


@pytest.fixture
def workspace(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "workspace")


def test_iteration_t_is_sampled_by_the_policy_after_t_minus_2(unbroken):
    assert_sampled_two_back(unbroken, 5)
    assert not Spec(unbroken).files(6).draws("rollouts")


def test_the_gradient_weighs_each_token_by_its_capped_ratio_to_the_sampler(new_workspace):
    plain = {"update.kl": 0, "update.minibatches": 1, "update.mismatch_cap": 1.05}
    workspace = train_here(new_workspace(LAGGED | plain | {"train.iterations": 2}))
    model, rows = policy_after(workspace, 1), list(stored(workspace, 2))
    advantages, _ = read_advantages(workspace / "artifacts/advantages/0002.parquet")

    def norm(cap, floor=0):
        for row, own, each in zip(rows, plain_logprobs(model, rows), advantages, strict=True):
            weight = (own.detach() - torch.tensor(row.logprobs)).exp().clamp(floor, cap)
            (each.advantage * (weight * own).mean() / len(rows)).backward(retain_graph=True)
        return gradient(model).norm().item()

    found = json.loads((workspace / "artifacts/summaries/0002.json").read_text())["grad_norm"]
    assert found == pytest.approx(norm(1.05), rel=1e-4)
    assert all(found != pytest.approx(other, rel=1e-3) for other in (norm(99), norm(1, floor=1)))


def test_the_pilot_and_the_problems_are_those_of_a_run_with_no_lag(unbroken, new_workspace):
    plain = train_here(new_workspace(LAGGED | {"rollout.lag": 0}))
    first = "artifacts/rollouts/0001.parquet"
    assert (plain / first).read_bytes() == (unbroken / first).read_bytes()
    assert asked(plain) == asked(unbroken)
    assert Spec(plain).stamps["rollout"] == Spec(unbroken).stamps["rollout"]
    assert Spec(plain).identity.differences(Spec(unbroken).identity) == ["rollout.lag"]
    assert set(stored(plain, 4)["policy_version"]) == {3}


def test_problems_are_chosen_by_the_rewards_up_to_t_minus_2(new_workspace):
    seeing = {"rollout.selection": "see.py:choose", "train.iterations": 4}
    workspace = new_workspace(LAGGED | seeing)
    (workspace / "see.py").write_text(
        "from pathlib import Path\n"
        "def choose(pool, count, rng):\n"
        "    with Path(__file__).with_name('seen').open('a') as file:\n"
        "        print(pool.iteration, pool.last_drawn.max(), file=file)\n"
        "    return list(range(count))\n"
    )
    spec = Spec(train_here(workspace))
    assert (workspace / "seen").read_text().splitlines() == ["1 0", "2 0", "3 1", "4 2"]
    assert [beliefs_before(spec, n).iteration for n in (4, 3)] == [2, 1]


def test_replay_needs_only_the_stored_samples(workspace, tmp_path, work):
    give(workspace, "replay", "--to", 5, "--out", tmp_path / "replayed")
    assert contents(tmp_path / "replayed") == contents(workspace / "artifacts/policy")
    assert "sample" not in work


@pytest.mark.parametrize("snapshots", [0, 1])
def test_a_lengthened_run_gets_back_the_policy_that_samples_next(
    unbroken, new_workspace, work, snapshots
):
    workspace = new_workspace(LAGGED | {"train.iterations": 4, "train.snapshot_every": snapshots})
    train_here(workspace)
    configure(workspace, {"train.iterations": 5})
    work.clear()
    flows.train(workspace)
    assert work == ["update"] * (1 - snapshots) + ["sample", "update"]
    assert contents(workspace / "artifacts/policy") == contents(unbroken / "artifacts/policy")


@pytest.mark.parametrize(
    ("change", "versions"),
    [
        ({"update.learning_rate": 1e-3}, [0, 0, 1, 2, 3]),
        ({"rollout.temperature": 0.8}, [0, 0, 1, 2, 3]),
        ({"rollout.lag": 0}, [0, 0, 1, 3, 4]),
    ],
)
def test_a_branch_is_what_its_settings_give_from_nothing(
    workspace, new_workspace, change, versions
):
    changes = {"train.changes": [{"after": 3, "set": change}]}
    configure(workspace, changes)
    flows.train(workspace)
    fresh = train_here(new_workspace(LAGGED | changes))
    for part in ("policy", "rollouts", "summaries"):
        assert contents(workspace / "artifacts" / part) == contents(fresh / "artifacts" / part)
    assert [stored(workspace, n)["policy_version"][0] for n in range(1, 6)] == versions


def test_only_the_first_branch_from_a_point_replays_up_to_its_sampler(new_workspace, work):
    lean = {"train.snapshot_every": 0, "train.keep_checkpoints": 1}
    workspace = train_here(new_workspace(LAGGED | lean | {"train.iterations": 4}))
    for seed, replayed in ((1, 3), (2, 0)):
        change = {"after": 4, "set": {"seed": seed}}
        configure(workspace, {"train.iterations": 5, "train.changes": [change]})
        work.clear()
        flows.train(workspace)
        assert work == ["update"] * replayed + ["sample", "update"]


def test_a_compiled_probe_that_fails_is_made_again(unbroken, new_workspace, monkeypatch):
    real, failures = Worker.check_engine, [CompileError("It broke.")]

    def failing_once(worker, samples, iteration):
        if iteration == 4 and failures:
            raise failures.pop()
        real(worker, samples, iteration)

    monkeypatch.setattr(Worker, "check_engine", failing_once)
    assert results(train_here(new_workspace(LAGGED))) == results(unbroken) and not failures


def test_a_lag_can_begin_in_mid_run(new_workspace):
    change = {"train.changes": [{"after": 2, "set": {"rollout.lag": 1}}]}
    workspace = train_here(new_workspace(LAGGED | change | {"rollout.lag": 0}))
    for iteration, version in enumerate([0, 1, 1, 2, 3], 1):
        assert gap(workspace, iteration, version) < 1e-4


def test_a_wrong_engine_is_found_before_its_samples_are_stored(new_workspace, monkeypatch):
    workspace, real = new_workspace(LAGGED), Worker.sample

    def off(worker, *given):
        return [
            replace(c, logprobs=c.logprobs - 0.1 * worker.version) for c in real(worker, *given)
        ]

    monkeypatch.setattr(Worker, "sample", off)
    with pytest.raises(UserError, match=r"log-probs disagree by 0\.1 a token"):
        train_here(workspace)
    assert [len(Spec(workspace).files(n).draws("rollouts")) for n in (2, 3)] == [1, 0]


def test_the_report_takes_a_lags_difference_for_no_fault(unbroken):
    run = read_journal(Spec(unbroken).journal, 5, None, None, None)
    assert run.curve("mismatch")[1] < 1e-4 and run.curve("mismatch")[4] > 0.01
    assert _mismatch(run) is None
    record = run.record | {"experiment": run.settings | {"rollout.lag": 0}}
    assert "disagreed" in _mismatch(replace(run, record=record))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cluster.samplers": 1}, "take turns"),
        ({"rollout.lag": 1, "update.mismatch_weights": False}, "biased"),
    ],
)
def test_settings_that_undo_a_lag_get_a_caution(changes, words):
    (caution,) = cautions(settings(changes))
    assert words in caution and not cautions(settings({"rollout.lag": 1, "cluster.samplers": 1}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rollout.lag": 2}, r"rollout\.lag"),
        (
            {"cluster.workers": 2, "cluster.samplers": 3, "compute.vllm_tensor_parallel": 2},
            r"cluster\.samplers must be a multiple",
        ),
    ],
)
def test_impossible_settings_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        settings(changes)


@pytest.mark.slow
def test_episodes_lag_too(new_workspace):
    small = {"rollout.prompts": 2, "rollout.group_size": 4, "train.iterations": 3}
    workspace = train_here(talking_workspace(new_workspace, LAGGED | small))
    assert max(stored(workspace, 3)["turns"]) > 1
    assert_sampled_two_back(workspace, 3)


@pytest.mark.slow
@pytest.mark.parametrize("moment", [r"rollouts/.*0004", r"summaries/.*0003", r"rewards/.*0003\.1"])
def test_a_killed_run_ends_byte_identical(moment, new_workspace, prefect):
    drawing = {"algorithm": "dapo", "advantage.max_draws": 2, "rollout.selection": "posterior"}
    changes = LAGGED | drawing | {"train.snapshot_every": 0, "rollout.group_size": 4}
    workspace = new_workspace(changes)
    flows.prepare(workspace)
    assert rlvr(workspace, "train", kill_at=Moment(moment)) == -signal.SIGKILL
    flows.train(workspace)
    assert results(workspace) == results(train_here(new_workspace(changes)))
