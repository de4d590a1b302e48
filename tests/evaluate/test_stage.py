"""The stage with the real verifier, on a sampler whose answers are known."""

import pytest

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import Problem, write_problems
from rlvr.stages.artifacts.samples import read_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import (
    Evaluation,
    accuracy_changes,
    problem_scores,
    read_evaluation,
)
from rlvr.stages.evaluate.stage import eval_sets, evaluate_policy, evaluation_fingerprint
from rlvr.stages.evaluate.summary import SELF_CORRECTION
from rlvr.stages.evaluate.wording import no_verdict_warning, result_line
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Completion
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.verifier import Verifier
from support.workspaces import contents, nested

CUT = "..."


class Script:
    """Gives these responses in turn. One that ends in CUT is unfinished."""

    def __init__(self, *responses):
        self.responses, self.calls = iter(responses), []

    def sample(self, requests, max_tokens, temperature):
        self.calls.append((len(requests), max_tokens, temperature))
        self.cuts = {(request.top_p, request.top_k) for request in requests}
        self.seeds = [request.seed for request in requests]
        texts = [next(self.responses) for _ in requests]
        return [Completion.of([*map(ord, t)], [-1.0] * len(t), not t.endswith(CUT)) for t in texts]

    def decode(self, completion):
        return "".join(map(chr, completion.token_ids))


def settings(values=None):
    return Params.model_validate(nested(values or {}))


def store(folder, name="sums", levels=(1,), total=None):
    """A problem per level, each with the answer 7."""
    problems = [
        Problem(f"p{n}", "math", f"3 + 4, take {n}", "7", columns={"level": level}, prompt_ids=[n])
        for n, level in enumerate(levels)
    ]
    path = folder / "problems" / f"{name}.parquet"
    write_problems(path, problems, name=name, total=total or len(levels))


def score(folder, script, values=None, out="out"):
    params = settings(values)
    sets = eval_sets(folder / "problems", params)
    with Verifier(params.verify, UserCode(folder), workers=1) as verifier:
        return evaluate_policy(
            script, verifier, sets, params, folder / out, Evaluation(fingerprint="", sets={})
        ).sets


def test_the_figures_of_a_worked_case(tmp_path):
    store(tmp_path, levels=(1, 1), total=5)
    script = Script("7", "7", "Wait, 7", "8", "7", "8", "8", "7...")
    result = score(tmp_path, script)["sums"]
    values = {name: each.value for name, each in result.estimates().items()}
    assert values == {"accuracy": 0.5, "pass@2": 0.75, "pass@4": 1.0, "maj@4": 0.5}
    assert (result.length, result.truncated, result.self_correction) == (17 / 8, 1 / 8, 1 / 8)
    assert result.statuses == {"correct": 4, "wrong": 3, "truncated": 1}
    assert "2 of 5 problems, 12% truncated" in result_line(result)
    assert read_evaluation(tmp_path / "out").sets == {"sums": result}
    assert problem_scores(tmp_path / "out") == {"sums": {"p0": 0.75, "p1": 0.25}}
    assert list(Batch(tmp_path / "out/rollouts/sums.parquet"))[2].text == "Wait, 7"


@pytest.mark.parametrize(
    ("answers", "chance"),
    [
        (["7", "7.0", "0.5", "1/2", "\\frac{2}{4}"], 0),
        (["7", "7.0", "0.5", "1/3", "2"], 1),
        (["7", "", "", "", ""], 1),
    ],
)
def test_equivalent_answers_vote_together_and_silence_does_not_vote(tmp_path, answers, chance):
    store(tmp_path)
    script = Script(*(answer and f"\\boxed{{{answer}}}" for answer in answers))
    assert score(tmp_path, script, {"evaluate.samples": 5})["sums"].majority.value == chance


def test_format_and_length_terms_leave_accuracy_alone(tmp_path):
    store(tmp_path)
    script = Script("<think>a</think>8", "<think>a</think>7", "7", "7")
    values = {"verify.format_weight": 0.5, "verify.length_buffer": 16}
    assert score(tmp_path, script, values)["sums"].accuracy.value == 0.75


def test_truncated_samples_count_as_wrong_even_where_training_masks_them(tmp_path):
    store(tmp_path)
    result = score(tmp_path, Script("7", "7...", "7...", "7..."), {"verify.truncated": "mask"})
    assert (result["sums"].accuracy.value, result["sums"].no_verdict) == (0.25, 0)


def test_samples_with_no_verdict_are_counted_and_reported(tmp_path):
    store(tmp_path)
    (tmp_path / "mine.py").write_text("def check(response, row):\n    return int(response) == 7\n")
    values = {"verify.verifier": "mine.py:check"}
    result = score(tmp_path, Script("7", "7", "8", "seven"), values)["sums"]
    assert (result.accuracy.value, result.no_verdict, result.majority) == (0.5, 1, None)
    assert no_verdict_warning("sums", result).startswith("1 of 4 samples of sums have no verdict")
    assert "ValueError" in read_rewards(tmp_path / "out/rewards/sums.parquet")[0][3].status


def test_each_set_is_sampled_its_own_way_and_train_not_at_all(tmp_path):
    for name in ("a", "b.v2 (hard)", "c", "train"):
        store(tmp_path, name)
    own = {"b.v2 (hard)": {"samples": 2, "max_tokens": 99}, "c": {"temperature": 0}}
    values = {"evaluate.sets": own, "data.eval": dict.fromkeys(["a", *own], "any.jsonl")}
    script = Script(*"7" * 7)
    assert list(score(tmp_path, script, values)) == ["a", "b.v2 (hard)", "c"]
    assert script.calls == [(4, 16, 1.0), (2, 99, 1.0), (1, 16, 0.0)]
    assert settings(values).evaluate.longest_response(16) == 99


def test_accuracy_is_split_by_a_column(tmp_path):
    store(tmp_path, levels=("Level 10", "Level 2", "Level 2", None))
    values = {"evaluate.samples": 1, "evaluate.split_by": ["level"]}
    slices = score(tmp_path, Script("7", "7", "8", "8"), values)["sums"].splits["level"]
    assert [(each.value, each.problems, each.accuracy.value) for each in slices] == [
        ("(none)", 1, 0.0),
        ("Level 2", 2, 0.5),
        ("Level 10", 1, 1.0),
    ]


def test_a_misspelt_column_is_refused_before_sampling(tmp_path):
    store(tmp_path)
    with pytest.raises(UserError, match=r"'levle'.*columns are: level"):
        score(tmp_path, Script(), {"evaluate.split_by": ["levle"]})


def test_policies_share_their_seeds_and_changes_are_paired(tmp_path):
    store(tmp_path, levels=[1] * 100)
    before, after = Script(*"7" * 50, *"8" * 50), Script(*"7" * 58, *"8" * 42)
    old = score(tmp_path, before, {"evaluate.samples": 1}, "before")["sums"]
    new = score(tmp_path, after, {"evaluate.samples": 1}, "after")["sums"]
    assert before.seeds == after.seeds
    assert len(set(before.seeds)) == 100
    change = accuracy_changes(tmp_path / "before", tmp_path / "after")["sums"]
    assert new.accuracy.low < old.accuracy.value  # unpaired, the gain would not show
    assert 0 < change.low < change.value == pytest.approx(0.08)


def test_the_same_samples_give_the_same_bytes(tmp_path):
    store(tmp_path, levels=(1, 2))
    for out in ("first", "second"):
        score(tmp_path, Script(*"77877888"), out=out)
    assert contents(tmp_path / "first") == contents(tmp_path / "second") != {}


@pytest.mark.parametrize(
    ("values", "same"),
    [
        ({"evaluate.every": 5, "algorithm": "tic", "update.learning_rate": 1.0}, True),
        ({"evaluate.samples": 8}, False),
        ({"evaluate.top_p": 0.95}, False),
        ({"evaluate.top_k": 20}, False),
        ({"rollout.max_tokens": 32}, False),
        ({"seed": 1}, False),
    ],
)
def test_only_what_decides_the_figures_makes_an_evaluation_stale(tmp_path, values, same):
    store(tmp_path)
    sets = eval_sets(tmp_path / "problems", settings())
    ours, usual = (evaluation_fingerprint(sets, settings(each), "") for each in (values, {}))
    assert (ours == usual) == same


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("So 12. Wait, that is off.", True),
        ("Let me double-check the sum", True),
        ("Let's verify: 3 + 4", True),
        ("They wait 5 minutes for the waiter.", False),
    ],
)
def test_self_correction_is_a_phrase_not_a_word(text, found):
    assert bool(SELF_CORRECTION.search(text)) == found


def test_top_p_and_top_k_reach_the_sampler_and_are_stored_only_when_they_cut(tmp_path):
    store(tmp_path)
    plain, cut = Script(*"7777"), Script(*"7777")
    score(tmp_path, plain, out="plain")
    score(
        tmp_path,
        cut,
        {
            "evaluate.top_p": 0.95,
            "evaluate.sets": {"sums": {"top_k": 20}},
            "data.eval": {"sums": "a"},
        },
    )
    assert (plain.cuts, cut.cuts) == ({(1, None)}, {(0.95, 20)})
    assert read_evaluation(tmp_path / "out").sets["sums"].top_k == 20
    assert "top_" not in (tmp_path / "plain/results.json").read_text()
