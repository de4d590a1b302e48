"""A training source that gives up some of its problems."""

import pytest

from rlvr.stages.compare.variants import read_variants
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import parse_params

FIRST, SECOND = ([(f"{word} {n}?", str(n)) for n in range(20)] for word in ("First", "Second"))


def test_each_source_gives_its_own_count_beside_the_named_sets(run_prepare, jsonl):
    train = [
        {"path": jsonl("a.jsonl", FIRST), "holdout": 5},
        {"path": jsonl("b.jsonl", SECOND), "holdout": 2},
        jsonl("c.jsonl", [("Third?", "3")]),
    ]
    done = run_prepare(train=train, eval={"other": jsonl("d.jsonl", [("Fourth?", "4")])})
    held = done.prompts("holdout")
    assert [prompt.split()[0] for prompt in held] == ["First"] * 5 + ["Second"] * 2
    assert len(done.prompts()) == 41 - 7 and not set(held) & set(done.prompts())
    assert done.prompts("other") == ["Fourth?"]


def test_the_choice_is_by_content_and_replaces_the_sections_holdout(run_prepare, jsonl):
    pooled = run_prepare(train=jsonl("a.jsonl", FIRST), holdout=5).prompts("holdout")
    own = run_prepare(train={"path": jsonl("b.jsonl", FIRST[::-1]), "holdout": 5}, holdout=9)
    assert own.prompts("holdout") == pooled[::-1]


def test_a_copy_in_another_source_is_not_trained_on(run_prepare, jsonl):
    copies = [(question.upper(), answer) for question, answer in FIRST]
    done = run_prepare(
        train=[{"path": jsonl("a.jsonl", FIRST), "holdout": 5}, jsonl("b.jsonl", copies)]
    )
    assert not {prompt.upper() for prompt in done.prompts("holdout")} & set(done.prompts())
    assert len(done.prompts()) == 30


def test_a_holdout_that_cannot_be_met_or_stands_in_an_eval_set_is_refused(run_prepare, jsonl):
    source = {"path": jsonl("a.jsonl", FIRST), "holdout": 20}
    with pytest.raises(UserError, match=r"holdout is 20, but a\.jsonl has only 20"):
        run_prepare(train=[source, jsonl("b.jsonl", SECOND)])
    with pytest.raises(UserError, match=r"is for the sources of data\.train"):
        run_prepare(train="b.jsonl", eval={"test": source})


def test_the_held_out_set_is_known_to_the_other_settings():
    data = {"train": {"path": "a.jsonl", "holdout": 5}, "eval": {"test": "b.jsonl"}}
    params = parse_params({"data": data, "evaluate": {"sets": {"holdout": {"samples": 2}}}}, "test")
    assert params.data.eval_names() == ["holdout", "test"]
    with pytest.raises(UserError, match="rename that set"):
        parse_params({"data": data | {"eval": {"Holdout": "b.jsonl"}}}, "test")
    with pytest.raises(UserError, match="scored on different problems"):
        read_variants(["grpo", "grpo,data.train.holdout=6"], {"data": data})
