"""The built-in tools, and the calculator as an environment. Their docstrings are for the model."""

from decimal import Decimal, localcontext
from typing import Any

from rlvr.stages.episodes.terms import CALCULATOR, PYTHON, Message, Step, tool_result
from rlvr.stages.verify.four_operations import CALL, LONGEST, bracketed, work_out

DIGITS = 10
"""Significant ones, in a result that is no whole number."""


def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers with + - * / and brackets, such as (48 - 19) * 2.
    """
    if (value := work_out(expression)) is None:
        raise ValueError(
            f"give at most {LONGEST} characters of numbers, + - * / and brackets, "
            "with no division by zero"
        )
    if value.denominator == 1:
        return str(value.numerator)
    with localcontext(prec=DIGITS + len(str(abs(int(value)))) - 1):
        return f"{Decimal(value.numerator) / value.denominator:f}"


def python(code: str) -> str:
    """Run a Python program, and return what it prints. Nothing is kept between calls.

    Args:
        code: The program. It has no network, and no files but its own.
    """
    # Sandboxes are slow to start, so the sampling process keeps them, and answers this call.
    raise TypeError("`code` must be the program as a string, and the only argument")


TOOLS = {CALCULATOR: calculator, PYTHON: python}


class Calculator:
    """For a model with no format for calls. It writes `calc(48 - 19)`, and is told `29`.

    A turn with no call is the answer, which the verifier grades.
    """

    def reset(self, row: dict[str, Any], seed: int) -> None:
        """The row's own prompt opens the episode."""

    def step(self, message: Message) -> Step:
        text = message["content"]
        calls = [bracketed(text, call.end()) for call in CALL.finditer(text)]
        return Step(list(map(_result, calls)), None, done=not calls)


def _result(expression: str | None) -> Message:
    if expression is None:
        return tool_result("calculator", "the call has no closing bracket", failed=True)
    try:
        return tool_result("calculator", calculator(expression))
    except ValueError as error:
        return tool_result("calculator", str(error), failed=True)
