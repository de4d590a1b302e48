"""Working out what stands in `calc(...)`.

Nothing is run: four operations on exact fractions, in a text too short to cost anything.
"""

import re
from collections import deque
from fractions import Fraction
from itertools import accumulate

from rlvr.stages.verify.math.numbers import GROUPED

LONGEST = 200
"""Characters in an expression. With no powers, that also bounds the digits of its value."""
CALL = re.compile(r"\bcalc\(")
NUMBER = re.compile(rf"\$?((?:{GROUPED}|\d+)(?:\.\d*)?|\.\d+)(%?)", re.ASCII)
TOKEN = re.compile(rf"{NUMBER.pattern}|\S", re.ASCII)
SIGNS = str.maketrans("\u00d7x\u00b7\u00f7\u2212", "***/-")


def work_out(expression: str) -> Fraction | None:
    """The exact value; None if the text is too long, is not arithmetic, or divides by zero."""
    if len(expression) > LONGEST:
        return None
    tokens = deque(match[0] for match in TOKEN.finditer(expression.translate(SIGNS)))
    try:
        value = _sum(tokens)
    except (IndexError, ValueError, ZeroDivisionError):
        return None
    return None if tokens else value


def bracketed(text: str, start: int) -> str | None:
    """From `start`, which follows an opening bracket, to its closing one, if that comes in time."""
    text = text[start : start + LONGEST + 1]
    depths = list(accumulate((character == "(") - (character == ")") for character in text))
    return text[: depths.index(-1)] if -1 in depths else None


def _sum(tokens: deque[str]) -> Fraction:
    value = _product(tokens)
    while tokens and tokens[0] in ("+", "-"):
        sign = 1 if tokens.popleft() == "+" else -1
        value += sign * _product(tokens)
    return value


def _product(tokens: deque[str]) -> Fraction:
    value = _factor(tokens)
    while tokens and tokens[0] in ("*", "/"):
        value = value * _factor(tokens) if tokens.popleft() == "*" else value / _factor(tokens)
    return value


def _factor(tokens: deque[str]) -> Fraction:
    token = tokens.popleft()
    if token == "-":
        return -_factor(tokens)
    if number := NUMBER.fullmatch(token):
        return Fraction(number[1].replace(",", "")) / (100 if number[2] else 1)
    if token == "(":
        value = _sum(tokens)
        if tokens.popleft() == ")":
            return value
    raise ValueError(token)
