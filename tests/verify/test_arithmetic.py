"""The verifier that works out `calc(...)`."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rlvr.flows.cli.grade import grade
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.arithmetic import MOST_CALLS
from rlvr.stages.verify.four_operations import LONGEST, work_out
from rlvr.stages.verify.verifier import Verifier

VERIFIER = Verifier(VerifyParams(verifier="builtin:arithmetic"), UserCode(Path()))


def verdict(gold, response, **checks):
    return VERIFIER.grade([(Problem("", "math", "", gold, checks), response)])[0]


@pytest.mark.parametrize(
    ("gold", "response"),
    [
        ("29.0", "calc(48 - 19)"),
        ("14", "So calc(2 + 3 * 4) = 20."),
        ("20", "calc((2 + 3) x 4)"),
        ("1", "calc(8 / 4 / 2)"),
        ("-5", "calc(-(7 \u2212 2))"),
        ("0.3", "calc(0.1 + .2)"),
        ("0.6666666667", "calc(2 \u00f7 3)"),
        (r"\frac{1}{2}", "calc(05 / 10)"),
        ("1,080", "calc($1,000 + 8% * 1000)"),
        ("29", "calc(48 - 19), that is calc(29)"),
        ("29", "<think>calc(48 + 19)</think>calc(48 - 19)"),
    ],
)
def test_arithmetic_that_comes_to_the_gold_is_right(gold, response):
    assert verdict(gold, response).status == "correct"


@pytest.mark.parametrize(
    "response",
    [
        "calc(48 + 19) = 29",
        "calc(29.0000001)",
        "calc(48 + 19) or calc(48 - 19)",
        "calc(48 - 19) or calc(48 + 19)",
        "calc(48 - 19) or 30",
        "30 oder calc(48 - 19)",
        "calc(48 - 19",
        "calc(48 - 19 = 29)",
        "calc(29, 30)",
        "calc(2 9)",
        "calc()",
        "calc(29 / 0)",
        "calc(29 ** 1)",
        "calc(9**9**9**9)",
        "calc(2.9e1)",
        "calc(0x1d)",
        "calc(__import__('math').floor(29))",
        f"calc(29{' + 0' * LONGEST})",
        f"calc({'-' * (LONGEST - 3)}29)",
        "calc(29) " * (MOST_CALLS + 1),
        "calc(" * 200_000,
    ],
    ids=lambda response: response[:30],
)
def test_other_values_hedges_programs_and_floods_are_wrong(response):
    assert verdict("29", response).status == "wrong"


@pytest.mark.parametrize("response", ["29", r"\boxed{29}", "48 - 19", "recalc(29)", ""])
def test_only_a_call_is_an_answer(response):
    assert verdict("29", response).status == "no_answer"


@pytest.mark.parametrize(
    "response",
    [
        "It is not calc(48 - 19).",
        "Maybe calc(48 - 19)",
        "calc(48 - 19) is wrong.",
        "calc(48 - 19). No, that is a slip.",
        "calc(48 - 19). Actually, it is 30.",
    ],
)
def test_a_call_that_is_denied_doubted_or_withdrawn_is_no_answer(response):
    assert verdict("29", response).status == "no_answer"


def test_a_call_that_is_echoed_from_the_question_is_no_answer():
    question = (
        "Reply with a call such as calc(30 - 1). Of 48 rolls, 19 are sold. How many are left?"
    )
    problem = Problem("", "math", question, "29")
    verdicts = VERIFIER.grade([(problem, question), (problem, f"{question} calc(48 - 19)")])
    assert [each.status for each in verdicts] == ["no_answer", "correct"]


def test_a_sources_tolerance_applies():
    assert verdict("3.1", "calc(22 / 7)", tolerance=0.02).correct
    assert not verdict("3.1", "calc(22 / 7)").correct


def test_a_gold_that_is_no_number_is_reported():
    golds = [Problem("", "math", "", gold) for gold in ("7", "x + 1", "", "9" * 5000)]
    assert VERIFIER.check_problems(golds) == [None] + ["the gold answer is not a number"] * 3


def test_expressions_with_one_value_vote_together():
    assert VERIFIER.answer_classes(["1 + 2", "1 +", None, "3", "0", "2 +"]) == [0, 1, None, 0, 2, 3]


SUMS = st.recursive(
    st.integers(0, 99).map("F({})".format),
    lambda part: (
        st.tuples(part, st.sampled_from(["+", "-", "*", "/", "*-"]), part).map("".join)
        | part.map("({})".format)
    ),
    max_leaves=10,
)


@given(SUMS)
def test_values_are_those_of_pythons_own_fractions(expression):
    try:
        expected = eval(expression, {"F": Fraction})
    except ZeroDivisionError:
        expected = None
    assert work_out(expression.replace("F", "")) == expected


@given(st.text("0123456789.,$%+-*/() xcal\u00b2\u0663", max_size=40))
def test_no_response_breaks_the_verifier(text):
    assert verdict("1", f"calc({text})").status in ("correct", "wrong")


def test_the_grade_command_takes_it_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jsonl").write_text(json.dumps({"answer": 29, "response": "calc(48 - 19)"}))
    line = json.loads(CliRunner().invoke(grade, "a.jsonl --verifier builtin:arithmetic").stdout)
    assert (line["correct"], line["extracted"]) == (True, "48 - 19")
    with pytest.raises(UserError, match="Did you mean builtin:arithmetic"):
        CliRunner().invoke(grade, "a.jsonl --verifier builtin:calc", catch_exceptions=False)
