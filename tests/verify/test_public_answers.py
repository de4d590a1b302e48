"""The math verifier on public data: labelled responses, and every gold answer."""

import json
from pathlib import Path

import pytest

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.verifier import Verifier
from support.problems import read_problems
from support.public_data import public

MATH_FILES = [
    "gsm8k/train.jsonl",
    "gsm8k/test.jsonl",
    "math/train.parquet",
    "math500/test.jsonl",
    "aime24/test.jsonl",
    "aime25/test.jsonl",
    "amc23/test.jsonl",
    "minerva_math/test.jsonl",
    "olympiadbench/test.jsonl",
    "dapo/dapo-math-17k.parquet",
    "dapo/aime-2024.parquet",
]
ACCEPTED_BY_STOCK = 6
"""Wrong answers that math-verify 0.9.0 accepts, in each of the two labelled sets."""


@pytest.fixture(scope="module")
def verifier():
    with Verifier(VerifyParams(), UserCode(Path())) as verifier:
        yield verifier


def mistakes(verifier, name):
    rows = [json.loads(line) for line in public(f"verifier/{name}").read_bytes().splitlines()]
    verdicts = verifier.grade([(Problem("", "math", "", r["answer"]), r["response"]) for r in rows])
    pairs = zip(rows, verdicts, strict=True)
    return [row for row, verdict in pairs if row["correct"] != verdict.correct], len(rows)


def test_the_rulings_are_followed(verifier):
    assert mistakes(verifier, "rulings.jsonl")[0] == []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "floor"), [("responses.jsonl", 0.983), ("pairs.jsonl", 0.94)])
def test_verdicts_agree_with_the_labels(verifier, name, floor):
    wrong, count = mistakes(verifier, name)
    assert 1 - len(wrong) / count >= floor
    assert sum(not row["correct"] for row in wrong) < ACCEPTED_BY_STOCK


@pytest.mark.slow
@pytest.mark.parametrize("name", MATH_FILES)
def test_every_gold_verifies_against_itself_or_is_reported(verifier, name):
    problems = list(read_problems(str(public(f"data/{name}")), Path()))
    reasons = verifier.check_problems(problems)
    usable = [problem for problem, reason in zip(problems, reasons, strict=True) if not reason]
    print(f"{name}: {len(problems) - len(usable)} of {len(problems)} reported")
    assert len(usable) > 0.995 * len(problems)
    verdicts = verifier.grade([(problem, rf"\boxed{{{problem.answer}}}") for problem in usable])
    assert all(verdict.correct for verdict in verdicts)
