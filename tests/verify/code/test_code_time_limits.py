"""A problem's time limit follows its reference solution, and so the machine's speed."""

import pytest


def spinning(seconds):
    """Spends that much CPU time on any machine, however busy."""
    return f"import time\nwhile time.process_time() < {seconds}: pass\ndef f(): return 1\nprint(1)"


@pytest.fixture(scope="module")
def hurried(open_grader):
    with open_grader(workers=2, timeout=0.2) as grader:
        yield grader


@pytest.fixture(params=["function", "stdin"])
def solved_by(request, problems):
    def solved_by(solution):
        if request.param == "function":
            return problems.asserts("assert f() == 1", code=solution)
        cases = {"inputs": [""], "outputs": ["1"]}
        return problems.of({"question": "Go.", "input_output": cases, "solutions": [solution]})

    return solved_by


def test_a_slow_reference_is_kept_and_earns_its_own_problem_more_time(hurried, solved_by):
    slow, quick = solved_by(spinning(0.3)), solved_by(spinning(0))
    assert hurried.check_problems([slow, quick]) == [None, None]
    pairs = [(quick, spinning(0.5)), (slow, spinning(0.5)), (slow, spinning(1.1))]
    assert [verdict.status for verdict in hurried.grade(pairs)] == ["timeout", "correct", "timeout"]


def test_a_reference_that_fails_earns_no_time(hurried, solved_by):
    problem = solved_by(spinning(0.3).replace("1", "2"))
    assert hurried.status(problem, spinning(0.3)) == "timeout"


def test_no_run_takes_more_than_six_times_the_setting(hurried, solved_by):
    assert "timeout on test 1" in hurried.check_problems([solved_by(spinning(1.5))])[0]
    assert hurried.status(solved_by(spinning(0.7)), spinning(1.5)) == "timeout"
