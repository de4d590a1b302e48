"""`rlvr grade`, and the examples of docs/rewards.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rlvr.flows.cli.grade import grade
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.verifier import Verifier

PAGE = (Path(__file__).parents[2] / "docs/rewards.md").read_text()
ADD = {
    "task_id": "add",
    "prompt": 'def add(a, b):\n    """The sum."""\n',
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("responses.jsonl").write_text(block("jsonl"))
    Path("mine.py").write_text(block("python"))


def run(*arguments, rows=None):
    if rows:
        Path("responses.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = CliRunner().invoke(grade, ["responses.jsonl", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def column(name, *arguments, rows=None):
    return [line[name] for line in run(*arguments, rows=rows)[0]]


def test_the_documented_command_prints_what_the_page_shows_and_loads_nothing_heavy():
    command, shown = block("console").split("\n", 1)
    python = [sys.executable, "-X", "importtime", "-m", "rlvr.flows.cli"]
    result = subprocess.run([*python, *command.split()[2:]], capture_output=True, text=True)
    said = re.sub(r"import time:.*\n", "", result.stderr)
    assert result.stdout + said == shown
    assert not re.search(r"\| +(torch|prefect|sympy)$", result.stderr, re.MULTILINE)


def test_the_documented_rewards_earn_what_the_page_says():
    Path("params.yaml").write_text(block("yaml"))
    assert f"earn `{', '.join(map(str, column('reward')))}`" in PAGE


def test_the_documented_kinds_of_answer_are_judged_as_the_page_says():
    table = re.findall(r"^\| [^`|]+ \| `([^`]+)` \| (`.*`) \| (`.*`) \|$", PAGE, re.MULTILINE)
    cases = [
        (gold, answer, correct)
        for gold, right, wrong in table
        for cell, correct in ((right, True), (wrong, False))
        for answer in re.findall("`([^`]+)`", cell)
    ]
    with Verifier(VerifyParams(), UserCode(Path()), 1) as verifier:
        verdicts = verifier.grade(
            [(Problem("", "math", "", gold), rf"\boxed{{{answer}}}") for gold, answer, _ in cases]
        )
    assert len(cases) > 30
    assert [case for case, v in zip(cases, verdicts, strict=True) if v.correct != case[2]] == []


def test_options_win_over_params():
    rows = [{"answer": "100", "response": "About 101"}]
    Path("params.yaml").write_text("verify: {strict: true}")
    assert column("status", rows=rows) == ["no_answer"]
    assert column("status", "--no-strict") == ["wrong"]
    assert column("status", "--no-strict", "--tolerance", "0.02") == ["correct"]


def test_the_users_verifier_needs_no_gold_and_its_fault_is_not_a_wrong_answer():
    Path("even.py").write_text("def even(response, row):\n    return int(response) % 2 == 0\n")
    rows = [{"question": "An even number?", "response": text} for text in ("4", "5", "four")]
    lines, said = run("--verifier", "even.py:even", rows=rows)
    assert [(line["correct"], line["reward"]) for line in lines] == [
        (True, 1.0),
        (False, 0.0),
        (None, None),
    ]
    assert "warning: even.py:even raised ValueError: invalid literal" in said


def test_odd_cells_are_graded_in_order():
    cells = [("7", 7), ("7", None), ("", "7"), ("7", "\ud800 7")]
    rows = [{"answer": gold, "response": response} for gold, response in cells]
    assert column("status", rows=rows) == ["correct", "no_answer", "no_gold", "correct"]


def test_a_row_with_an_unusable_gold_is_named_with_the_remedy():
    lines, said = run(rows=[{"answer": ["1", "2"], "response": "1"}] * 7)
    assert {line["status"] for line in lines} == {"no_gold"}
    assert re.search("warning: responses.jsonl line 1: .* write it as one text", said)
    assert "warning: 2 more rows" in said


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ({"prompt": "Six twos?\n<think>\n"}, []),
        ({"question": "Six twos?", "prompt": "User: Six twos? Assistant: <think>"}, []),
        ({"question": "Six twos?"}, ["--opens-think"]),
    ],
)
def test_a_prompt_may_open_the_think_block(cells, options):
    Path("params.yaml").write_text("verify: {format_weight: 0.5}")
    responses = [r"Hm.</think>\boxed{12}", r"Hm, \boxed{12}"]
    rows = [cells | {"answer": "12", "response": response} for response in responses]
    assert column("reward", *options, rows=rows) == [1.5, 0.0]


@pytest.mark.parametrize("row", [{"answer": "7"}, {"answer": "7", "response": ["7", "8"]}])
def test_a_row_without_one_response_is_named(row):
    with pytest.raises(UserError, match=r"responses.jsonl line 2: .* column named `response`"):
        run(rows=[{"answer": "7", "response": "7"}, row])


@pytest.mark.skipif(sys.platform != "linux", reason="needs the sandbox")
def test_each_row_goes_to_its_verifier_and_code_is_read_after_think():
    right, wrong = (f"```python\ndef add(a, b):\n    return a {sign} b\n```" for sign in "+-")
    rows = [
        ADD | {"response": f"<think>{wrong}</think>{right}"},
        {"answer": "7", "response": "7"},
        ADD | {"response": f"<think>{right}</think>{wrong}"},
        ADD | {"response": f"<think>{right}"},
    ]
    lines, _ = run(rows=rows)
    assert [line["correct"] for line in lines] == [True, True, False, False]
    assert lines[3]["status"] == "unclosed_think"
