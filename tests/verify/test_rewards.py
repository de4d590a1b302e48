"""What a rollout earns: truncation, format, length, and the user's own functions."""

import pytest
from pydantic import ValidationError

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.artifacts.samples import read_rewards, write_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.stage import fault_warnings, score_rollouts
from rlvr.stages.verify.verifier import Verifier
from support.batches import rollout_of

TWELVE = Problem("p", "math", "What is 5 + 7?", "12", columns={"level": 3})
FUNCTIONS = """
import random, time

def level(response, row):
    print("a stray print")
    return row["level"] * (row["prompt"] == "What is 5 + 7?" and row["answer"] in response)

def noisy(response, row):
    return random.random()

def moody(response, row):
    if "raise" in response:
        raise KeyError("colour")
    if "hang" in response:
        time.sleep(600)
    while "spin" in response:
        pass
    if "open" in response:
        open(__file__ + ".absent")
    odd = {"none": None, "nan": float("nan"), "text": "1", "big": 2, "half": 0.5}
    return odd.get(response, True)
"""


@pytest.fixture
def score(tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTIONS)

    def score(texts, problem=TWELVE, finished=True, lengths=None, **settings):
        rollouts = [
            rollout_of(1, 0, n, problem.id, [1], [2] * length, [0.0] * length, text, finished)
            for n, (text, length) in enumerate(zip(texts, lengths or [1] * len(texts), strict=True))
        ]
        with Verifier(VerifyParams(**settings), UserCode(tmp_path), 1) as verifier:
            return score_rollouts(
                Batch.of(rollouts), [problem] * len(texts), verifier, max_tokens=16
            )

    return score


def test_by_default_the_reward_is_the_verdict(score):
    rewards = score(["5 + 7 = 12", "13"])
    assert [(r.sample, r.correct, r.reward, r.extracted, r.masked, r.parts) for r in rewards] == [
        (0, True, 1.0, "12", False, {"task": 1.0}),
        (1, False, 0.0, "13", False, {"task": 0.0}),
    ]
    assert fault_warnings(rewards) == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.0, "truncated", False)),
        ({"truncated": "grade"}, (1.0, "correct", False)),
        ({"truncated": "mask"}, (0.0, "truncated", True)),
    ],
)
def test_a_truncated_response_is_wrong_unless_graded_or_masked(score, settings, expected):
    (reward,) = score([r"\boxed{12} and"], finished=False, **settings)
    assert (reward.reward, reward.status, reward.masked) == expected
    assert fault_warnings([reward]) == []


def test_the_format_reward_pays_for_one_closed_block_before_the_answer(score):
    paid = {
        "<think>5 + 7</think> 12": 1.1,
        "\n<think>5 + 7</think> 13": 0.1,
        "12": 1.0,
        "<think></think> 12": 1.0,
        "Well <think>hm</think> 12": 1.0,
        "<think>a</think><think>b</think> 12": 1.0,
        "<think>12</think>": 0.0,
        "<think>12": 0.0,
    }
    assert [reward.reward for reward in score(list(paid), format_weight=0.1)] == list(paid.values())


def test_a_template_that_opens_think_earns_the_format_reward(score):
    problem = Problem("p", "math", "", "12", opens_think=True)
    (reward,) = score([r"5 + 7</think>\boxed{12}"], problem, format_weight=0.1)
    assert (reward.reward, reward.score, reward.parts) == (1.1, 1.0, {"task": 1.0, "format": 1.0})


def test_the_length_penalty_falls_to_minus_one_across_the_buffer(score):
    rewards = score(["12"] * 5, lengths=[1, 12, 13, 14, 16], length_buffer=4)
    assert [reward.parts["length"] for reward in rewards] == [0, 0, -0.25, -0.5, -1]
    assert [reward.reward for reward in rewards] == [1, 1, 0.75, 0.5, 0]
    assert all(reward.correct and reward.score == 1 for reward in rewards)


def test_a_user_reward_sees_the_row_and_is_weighted_and_stored_by_name(score, tmp_path):
    rewards = score(["12", "13"], rewards={"hard": {"function": "mine.py:level", "weight": 0.5}})
    assert [(reward.reward, reward.parts) for reward in rewards] == [
        (2.5, {"task": 1.0, "hard": 3.0}),
        (0.0, {"task": 0.0, "hard": 0.0}),
    ]
    write_rewards(tmp_path / "rewards.parquet", rewards, "fingerprint")
    assert read_rewards(tmp_path / "rewards.parquet")[0] == rewards


def test_a_reward_that_draws_random_numbers_is_repeatable(score):
    rewards = {"noise": {"function": "mine.py:noisy"}}
    first, second = (score(order, rewards=rewards) for order in (["1", "2"], ["2", "1"]))
    assert first[0].reward == second[1].reward != first[1].reward


def test_a_reward_that_raises_or_hangs_is_masked_and_reported(score):
    texts = ["raise 12", "raise 12", "hang 12", "spin 12", "12"]
    rewards = score(texts, rewards={"mood": {"function": "mine.py:moody"}}, timeout=0.3)
    assert [reward.masked for reward in rewards] == [True, True, True, True, False]
    assert all(reward.correct for reward in rewards)
    raised, hung = fault_warnings(rewards)
    assert raised.startswith("mine.py:moody raised KeyError: 'colour'. That left 2 of 5 responses")
    assert hung.startswith("mine.py:moody ran past verify.timeout (0.3 s). That left 2 of 5")


def test_the_users_verifier_decides_and_its_faults_are_never_wrong_answers(score, tmp_path):
    texts = ["13", "half", "none", "nan", "text", "big", "open"]
    rewards = score(texts, verifier="mine.py:moody")
    assert [(reward.correct, reward.score, reward.masked) for reward in rewards] == [
        (True, 1.0, False),
        (False, 0.5, False),
        *[(False, 0.0, True)] * 5,
    ]
    assert all(reward.status.startswith("fault: mine.py:moody ") for reward in rewards[2:])
    assert "'mine.py.absent'" in rewards[-1].status, "a stored status holds no absolute path"


def test_under_the_users_verifier_any_gold_will_do(tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    with Verifier(VerifyParams(verifier="mine.py:moody"), UserCode(tmp_path)) as verifier:
        assert verifier.check_problems([Problem("p", "math", "Sing.", "")]) == [None]


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "absent.py:f", "there is no file"),
        ("", "bad.py:f", "defines no function f"),
        ("import absent_library", "bad.py:f", "cannot be imported: ModuleNotFoundError"),
        ("import os; os._exit(4)", "bad.py:f", "could not start: it ended its process with code 4"),
    ],
)
def test_a_function_that_cannot_be_loaded_stops_the_stage(
    score, tmp_path, source, reference, message
):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(UserError, match=message):
        score(["12"], verifier=reference)


def test_the_section_lists_every_function_it_names():
    params = VerifyParams(verifier="a.py:f", rewards={"extra": {"function": "b.py:g"}})
    assert params.functions() == ["a.py:f", "b.py:g"]


@pytest.mark.parametrize("name", ["task", "format", "length", "my reward"])
def test_a_reward_needs_a_name_of_its_own(name):
    with pytest.raises(ValidationError, match=name):
        VerifyParams(rewards={name: {"function": "a.py:f"}})


HAZARDS = """
import time
kept = []

def leaks(response, row):
    kept.append(b"x" * (40 << 20))
    time.sleep(0.06)
    return 1

def runs_out(response, row):
    kept.append(1)
    if len(kept) > 2 or response == "always":
        raise MemoryError
    return 1

def shouts(response, row):
    raise ValueError("\\x1b[2J\\x9b1m\\x07red")

def huge(response, row):
    return 1e308
"""


@pytest.fixture
def hazard(score, tmp_path):
    (tmp_path / "hazards.py").write_text(HAZARDS)
    return lambda texts, *names: score(
        texts, rewards={f"r{n}": {"function": f"hazards.py:{name}"} for n, name in enumerate(names)}
    )


def test_a_fresh_worker_takes_over_from_one_whose_reward_leaked(hazard, monkeypatch):
    monkeypatch.setattr("rlvr.stages.verify.user_functions.MEMORY_BYTES", 250 << 20)
    assert [reward.reward for reward in hazard(["12"] * 7, "leaks")] == [2] * 7
    rewards = hazard(["12", "12", "12", "always"], "runs_out")
    assert [reward.masked for reward in rewards] == [False, False, False, True]


def test_escape_codes_in_a_rewards_error_are_shown_as_text(hazard):
    [warning] = fault_warnings(hazard(["12"], "shouts"))
    assert r"ValueError: \x1b[2J\x9b1m\x07red" in warning


def test_rewards_too_large_to_add_are_a_fault(hazard):
    [reward] = hazard(["12"], "huge", "huge")
    assert (reward.masked, reward.reward) == (True, 0)
    assert reward.status == "fault: hazards.py:huge gave a reward beyond 1e+100"


def test_a_worker_loads_no_table_library_for_a_reward_that_needs_none(score, tmp_path):
    source = "import sys\ndef count(*_):\n    return len({'numpy', 'pyarrow'} & set(sys.modules))\n"
    (tmp_path / "loaded.py").write_text(source)
    [reward] = score(["12"], rewards={"loaded": {"function": "loaded.py:count"}})
    assert (reward.masked, reward.reward) == (False, 1)
