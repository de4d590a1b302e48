"""What prepare keeps, what it leaves out, and that it says so."""

import re

import pytest

from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams
from rlvr.stages.prepare.stage import prepare_eval_set

SUMS = [(f"What is {n} + 1?", str(n + 1)) for n in range(40)]
STORY = (
    "Mia has {} red marbles and buys {} more at the market on her way home from school. "
    "How many marbles does she have when she gets home that evening?"
)
WRAPPER = "Solve this in at most 3 steps, and show all your work. {} End with one line of text."


def test_duplicates_and_overlap_are_removed_and_reported(run_prepare, jsonl):
    train = jsonl("train.jsonl", SUMS[:3] * 4)
    chat = {"prompt": [{"role": "user", "content": "What is  1 + 1?\n"}], "answer": "2"}
    done = run_prepare(train=train, eval={"test": jsonl("test.jsonl", [chat])})
    assert done.prompts() == [SUMS[0][0], SUMS[2][0]]
    assert done.reasons == [
        *(("train", f"train.jsonl line {line}", "duplicate") for line in range(4, 13)),
        ("train", "train.jsonl line 2", "overlap"),
    ]
    assert done.lines[0].startswith("warning: train: left out 9 of 12 rows that repeat")
    assert "train.jsonl line 2: the same as test.jsonl line 1" in done.lines[1]


def test_conflicting_answers_remove_every_copy_but_spellings_do_not_conflict(run_prepare, jsonl):
    rows = [("a", "1"), ("a", "2"), ("b", "025"), ("b", 25.0), ("c", r"\frac{1}{2}"), ("c", "0.5")]
    done = run_prepare(train=jsonl("a.jsonl", rows))
    assert done.prompts() == ["b", "c"]
    assert [row["reason"] for row in done.left_out] == ["duplicate"] * 2 + ["conflict"] * 2


@pytest.mark.parametrize(
    ("question", "answer", "is_copy"),
    [
        (STORY.format(12, 30).upper().replace("?", "."), "42", True),
        (STORY.format("$12$", "$30$").replace("Mia", "Ada"), "42.0", True),
        (STORY.format(12, 30) + " Think step by step and box the answer.", "42", True),
        (STORY.format(13, 29), "42", False),
        (STORY.format(1, 230), "x", False),
        (STORY.format(12, 30).replace("more", "times more"), "372", False),
        ("A train runs 12 miles and then another 30 miles. How far has it gone?", "42", False),
    ],
)
def test_near_copies_have_the_same_numbers_and_most_words(
    run_prepare, jsonl, question, answer, is_copy
):
    test = jsonl("test.jsonl", [(STORY.format(12, 30), "42")])
    done = run_prepare(train=jsonl("train.jsonl", [(question, answer), *SUMS]), eval={"test": test})
    assert done.reasons == [("train", "train.jsonl line 1", "near_copy")] * is_copy


def test_an_instruction_around_every_prompt_hides_no_copy(run_prepare, jsonl):
    train = jsonl("train.jsonl", [(WRAPPER.format(q), a) for q, a in [*SUMS, ("Say 9.", "9")]])
    done = run_prepare(train=train, eval={"test": jsonl("test.jsonl", [SUMS[7]])})
    assert done.reasons == [("train", "train.jsonl line 8", "near_copy")]


def test_an_instruction_around_every_prompt_makes_no_copy(run_prepare, jsonl):
    rows = [
        (WRAPPER.format(f"Reverse {word} now."), word[::-1])
        for word in ["ab", "bc", "cd", "de", "ef", "fg", "gh", "hi", "ij", "jk"]
    ]
    test = jsonl("test.jsonl", rows[5:])
    assert not run_prepare(train=jsonl("train.jsonl", rows[:5]), eval={"test": test}).left_out


def test_gold_that_cannot_be_graded_is_reported_and_never_trained_on(run_prepare, jsonl):
    calls = []

    def check(problems):
        calls.append([problem.answer for problem in problems])
        return ["it does not parse" if problem.answer == "}{" else None for problem in problems]

    rows = [("a", "1"), ("b", ""), ("c", "}{"), ("a", "1"), ("long" * 9, "2")]
    test = jsonl("test.jsonl", [("d", "}{"), ("e", "3")])
    done = run_prepare(
        check=check, train=jsonl("a.jsonl", rows), eval={"test": test}, max_prompt_tokens=9
    )
    assert calls == [["1", "}{", "}{", "3"]]
    assert (done.prompts(), done.prompts("test")) == (["a"], ["e"])
    assert {
        ("train", "a.jsonl line 2", "unusable"),
        ("train", "a.jsonl line 3", "ungradable"),
    } < set(done.reasons)
    assert done.left_out[-1]["detail"] == "it does not parse"


@pytest.mark.parametrize(
    ("answer", "gold"),
    [(r"So $\boxed{1}$ or $\boxed{9}$.", "9"), ("She has 3 apples.", "She has 3 apples.")],
)
def test_an_ambiguous_gold_is_reported_and_evaluated_but_not_trained_on(
    run_prepare, jsonl, answer, gold
):
    train, test = jsonl("a.jsonl", [("a", answer), ("b", "1")]), jsonl("b.jsonl", [("c", answer)])
    done = run_prepare(train=train, eval={"test": test})
    assert done.reasons == [("train", "a.jsonl line 1", "ambiguous")]
    assert [problem.answer for problem in done.problems("test")] == [gold]
    assert any(line.startswith("warning: b.jsonl line 1: the ") for line in done.lines)


def test_the_users_own_verifier_needs_no_gold(run_prepare, jsonl):
    train = jsonl("a.jsonl", [{"prompt": "Rhyme with cat.", "ending": "at"}])
    [problem] = run_prepare(train=train, needs_gold=False).problems()
    assert (problem.answer, problem.columns) == ("", {"ending": "at"})


def test_a_shortened_eval_set_says_so_and_still_guards_training(run_prepare, jsonl):
    test = jsonl("test.jsonl", [*SUMS[:5], SUMS[0], (SUMS[5][0], "")])
    done = run_prepare(train=jsonl("train.jsonl", SUMS), eval={"math (hard)": test}, eval_limit=2)
    stored = ProblemSet(done.out / "math (hard).parquet")
    assert (len(stored), stored.header["name"], stored.header["total"]) == (2, "math (hard)", 6)
    assert "math (hard): 2 of 6 problems" in done.lines
    assert sum(line.startswith("warning: math (hard): left out 1 of 7") for line in done.lines) == 2
    assert done.prompts() == [question for question, _ in SUMS[6:]]


@pytest.mark.parametrize("held_out", ["by hash", "by file"])
def test_the_training_file_does_not_depend_on_eval_limit(run_prepare, jsonl, held_out):
    sets = {"test": jsonl("test.jsonl", SUMS[:8])} if held_out == "by file" else {}
    settings = {"train": jsonl("train.jsonl", SUMS), "eval": sets, "holdout": 8}
    whole = (run_prepare(**settings).out / "train.parquet").read_bytes()
    assert (run_prepare(**settings, eval_limit=1).out / "train.parquet").read_bytes() == whole


def test_the_holdout_is_chosen_by_content_and_not_by_order(run_prepare, jsonl):
    done = run_prepare(train=jsonl("a.jsonl", SUMS), holdout=8)
    held, train = set(done.prompts("holdout")), set(done.prompts())
    assert (len(held), len(train), held & train) == (8, 32, set())
    assert (
        set(run_prepare(train=jsonl("b.jsonl", SUMS[::-1]), holdout=8).prompts("holdout")) == held
    )


def test_addition_holds_out_pairs_that_training_has_in_neither_order(run_prepare):
    done = run_prepare(holdout=32)
    pairs = set()
    for problem in done.problems() + done.problems("holdout"):
        [message] = problem.prompt
        a, b = map(int, re.fullmatch(r"What is (\d+) \+ (\d+)\?", message["content"]).groups())
        assert problem.answer == str(a + b)
        pairs.add((min(a, b), max(a, b)))
    assert pairs == {(a, b) for a in range(2, 50) for b in range(a, 50)}
    assert done.lines == [f"train: {len(pairs) - 32:,} problems", "holdout: 32 problems"]


def test_ids_are_unique_in_a_mix(run_prepare, jsonl):
    first = jsonl("a.jsonl", [{"id": n, "question": f"a{n}", "answer": "1"} for n in (0, 1)])
    second = jsonl("b.jsonl", [{"id": 0, "question": "b", "answer": "1"}])
    ids = [problem.id for problem in run_prepare(train=[first, second]).problems()]
    assert (len(set(ids)), ids[1]) == (3, "1")


def test_only_todays_sets_are_in_the_folder_and_none_holds_an_absolute_path(
    tmp_path, run_prepare, jsonl
):
    train = str(tmp_path / jsonl("a.jsonl", SUMS * 2))
    run_prepare(train=train, holdout=2)
    done = run_prepare(train=train, eval={"v1.2": jsonl("b.jsonl", SUMS[:1])})
    names = sorted(file.name for file in done.out.iterdir())
    assert names == ["left_out.jsonl", "train.parquet", "v1.2.parquet"]
    assert done.left_out[0]["where"] == "a.jsonl line 41"


def test_too_few_problems_are_refused_with_the_cause(run_prepare, jsonl):
    with pytest.raises(UserError, match=r"data\.holdout is 40, but .* only 40"):
        run_prepare(train=jsonl("a.jsonl", SUMS), holdout=40)
    with pytest.raises(UserError, match=r"No problem is left in train.\n.*also in an eval set"):
        run_prepare(train="a.jsonl", eval={"same": "a.jsonl"})


def test_one_eval_set_is_prepared_as_in_the_pipeline(tmp_path, run_prepare, jsonl, byte_tokenizer):
    test, path = jsonl("test.jsonl", SUMS[:3] * 2), tmp_path / "alone.parquet"
    lines = prepare_eval_set(
        "test", test, DataParams(), byte_tokenizer(), lambda ps: [None] * len(ps), tmp_path, path
    )
    done = run_prepare(train=jsonl("train.jsonl", SUMS[3:]), eval={"test": test})
    assert path.read_bytes() == (done.out / "test.parquet").read_bytes()
    assert lines == [done.lines[0], "test: 3 problems"]
