import re
from pathlib import Path

import numpy as np
import pytest

from rlvr.stages.advantage.hadw import next_anchor
from rlvr.stages.advantage.stage import needs_another_draw
from rlvr.stages.advantage.summary import signal_advice, truncation_advice
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.errors import UserError
from rlvr.stages.params.presets import PRESETS
from support.reference import advantages_of, settings

PLAIN = {"advantage.hadw.enabled": False}


def rewards(groups, bonus=0.0):
    """None stands for a sample whose verifier broke."""
    return [
        Reward(1, g, s, value == 1, value or 0, (value or 0) + bonus, "", None, value is None)
        for g, group in enumerate(groups)
        for s, value in enumerate(group)
    ]


def advantages(groups, changes=None, history=(), root=Path(), bonus=0.0):
    rows = rewards(groups, bonus)
    lengths = [row.sample + 1 for row in rows]
    return advantages_of(rows, lengths, settings(changes), list(history), root)[0]


def test_hadws_worked_case():
    rows = advantages([[1, 0, 0, 0], [1, 1, 1, 0]], history=[0.3, 0.4])
    assert rows[0].anchor == pytest.approx(0.4)
    assert [row.weight for row in rows] == pytest.approx(
        [1.510385, *[1.118920] * 3, *[0.916095] * 3, 1.844788], abs=1e-6
    )
    assert [row.advantage for row in rows] == pytest.approx(
        [2.265572, *[-0.559459] * 3, *[0.458046] * 3, -2.767176], abs=1e-6
    )


@pytest.mark.parametrize("algorithm", PRESETS)
def test_seven_equal_rewards_have_advantages_of_exactly_zero(algorithm):
    assert [row.advantage for row in advantages([[0.7] * 7], {"algorithm": algorithm})] == [0] * 7


def test_a_broken_verdict_is_masked_and_makes_no_one_look_good():
    rows = advantages([[1, 1, None, 1]])
    assert [row.advantage for row in rows] == [0] * 4
    assert [row.masked for row in rows] == [False, False, True, False]
    assert rows[0].anchor == 1


def test_the_anchor_follows_task_scores_and_not_other_reward_terms():
    assert advantages([[1, 0, 0, 0]], bonus=0.1)[0].anchor == 0.25


def test_a_set_part_wins_over_the_preset():
    rows = advantages([[1, 0]], PLAIN | {"advantage.scaling": "none"})
    assert [(row.advantage, row.weight, row.anchor) for row in rows] == [
        (0.5, 1, None),
        (-0.5, 1, None),
    ]


def anchors(accuracies, **changes):
    params, history, found = settings({"advantage.hadw": changes}).advantage.hadw, [], []
    for accuracy in accuracies:
        anchor, history = next_anchor(history, accuracy, params)
        found.append(anchor)
    return found


def test_the_window_anchor_includes_this_iteration_and_forgets_old_ones():
    assert anchors([0.2, 0.4, 0.9], window=2) == pytest.approx([0.2, 0.3, 0.65])


def test_the_fixed_anchor_stays():
    assert anchors([0.2, 0.9], anchor="fixed", value=0.6) == [0.6, 0.6]


def test_the_kalman_anchor_is_the_prior():
    # Gains: the floor of 0.05, then 10 * pstdev([0.2, 0.2, 0.22]).
    third = 0.22 + 10 * np.std([0.2, 0.2, 0.22]) * (0.6 - 0.22)
    assert anchors([0.2, 0.6, 0.6, 0], anchor="kalman") == pytest.approx([0.2, 0.2, 0.22, third])


def test_the_kalman_anchor_follows_rising_accuracy_only_thanks_to_its_floor():
    rising = [0.3] * 10 + [*np.linspace(0.3, 0.7, 40)] + [0.7] * 10
    assert anchors(rising, anchor="kalman")[-1] == pytest.approx(0.7, abs=0.03)
    assert anchors(rising, anchor="kalman", min_gain=0)[-1] == pytest.approx(0.3)


def test_dynamic_sampling_trains_on_the_first_mixed_groups_but_anchors_on_all():
    groups = [[0, 0], [1, 0], [0, 0], [0, 1], [1, 0], [0, 0]]
    rows = advantages(groups, {"algorithm": "dapo", "rollout.prompts": 2})
    assert {row.group for row in rows if not row.masked} == {1, 3}
    assert rows[0].anchor == 0.25


def test_dynamic_sampling_draws_until_the_batch_is_full_or_the_bound_is_met():
    params = settings({"algorithm": "dapo", "rollout.prompts": 2, "advantage.max_draws": 3})
    assert needs_another_draw(rewards([[1, 0], [1, 1]]), 1, params)
    assert not needs_another_draw(rewards([[1, 0], [1, 1]]), 3, params)
    assert not needs_another_draw(rewards([[1, 0], [1, 1], [0, 1]]), 2, params)
    assert not needs_another_draw(rewards([[1, 1]]), 1, settings())


def test_the_users_formula_gets_rewards_scores_and_lengths(tmp_path):
    (tmp_path / "mine.py").write_text("def f(r, s, n):\n    return (r - s) * n\n")
    changes = PLAIN | {"advantage.function": "mine.py:f"}
    rows = advantages([[1, None, 0]], changes, root=tmp_path, bonus=0.5)
    assert [row.advantage for row in rows] == [0.5, 0, 1.5]


@pytest.mark.parametrize(
    ("body", "message"),
    [("1 / 0", "raised ZeroDivisionError"), ("[1]", "one finite number"), ("r * 1e999", "finite")],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_faulty_formula_is_named(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"def f(r, s, n):\n    return {body}\n")
    with pytest.raises(UserError, match=f"mine.py:f.*{message}"):
        advantages([[1, 0]], {"advantage.function": "mine.py:f"}, root=tmp_path)


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        ({"accuracy": 0.0, "truncated": 0.1}, "too hard.*rollout.group_size"),
        ({"accuracy": 1.0, "truncated": 0.0}, "too easy.*data.train"),
        ({"accuracy": 0.0, "truncated": 0.95}, "too hard.*rollout.max_tokens"),
        ({"truncated": 1.0}, "masked, so there is no step"),
    ],
)
def test_a_batch_without_signal_names_the_setting_to_change(summary, words):
    assert re.search(words, signal_advice(summary | {"signal": 0.0}))
    assert signal_advice(summary | {"signal": 0.1}) is None


def test_a_mostly_truncated_batch_names_the_limit():
    assert "rollout.max_tokens" in truncation_advice({"truncated": 0.95}, 16)
    assert truncation_advice({"truncated": 0.5}, 16) is None
