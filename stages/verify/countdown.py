"""Countdown: an expression that makes the target from the given numbers, each used once."""

# ruff: noqa: RUF001

import re
from collections.abc import Iterator
from typing import Any

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.verify.claims import (
    MARKER,
    MOST_CLAIMS,
    Claim,
    enclosures,
    final_values,
    flattened,
    lead,
    stands,
)
from rlvr.stages.verify.four_operations import LONGEST, work_out
from rlvr.stages.verify.verdict import Attempt, Verdict

_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:times|cdot|ast)(?![a-z])|[×·⋅∗]|(?<=[\d)]) ?[xX](?= ?[\d(])", "*"),
        (r"\\div(?![a-z])|÷", "/"),
        (r"\\[bB]igg?[lr]?|&", ""),
        ("–", "-"),
        *[(r"\\frac ?\{([^{}]*+)\} ?\{([^{}]*+)\}", r"((\1)/(\2))")] * 4,
    ]
]
_BRACKETS = str.maketrans("[]{}", "()()")
_EQUATION = re.compile(r"(?:[-(\[] ?){0,16}+\d(?:[-+*/^%!=()\[\]\d ]|\.(?=\d))*+")
_OPERATION = re.compile(r"\d[ )]*+[-+*/^(]")
_MISSES = re.compile(r" (?:≠|\\neq?\b|(?:is|does)(?: not|n't) (?:\d|equal|work|make|give))")
_NUMBER = re.compile(r"[\d.,]++%?")


def grade_countdown(attempt: Attempt, strict: bool) -> Verdict:
    puzzle = _puzzle(attempt.problem)
    if puzzle is None:
        return Verdict.of("no_gold")
    text = flattened(attempt.response)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    offered = final_values(text, _in_one_spelling(_claims(text, *puzzle)), strict)
    if not offered:
        return Verdict.of("no_answer")
    right = len(offered) == 1 and _solves(offered[0], *puzzle)
    return Verdict.of("correct" if right else "wrong", "; ".join(offered)[:LONGEST])


def check_countdown(problem: Problem) -> str | None:
    return None if _puzzle(problem) else "Countdown needs a list of whole numbers and a target"


def _puzzle(problem: Problem) -> tuple[list[int], int] | None:
    cells = {"target": problem.answer} | problem.columns | problem.checks
    numbers: Any = cells.get("numbers", cells.get("nums"))
    if isinstance(numbers, str):
        numbers = re.findall(r"[^\s,\[\]]+", numbers)
    if not numbers or not isinstance(numbers, list):
        return None
    texts = [str(each).removesuffix(".0") for each in (*numbers, cells["target"])]
    if not all(re.fullmatch(r"-?[0-9]{1,30}", text) for text in texts):
        return None
    return sorted(abs(int(text)) for text in texts[:-1]), int(texts[-1])


def _claims(text: str, numbers: list[int], target: int) -> Iterator[Claim]:
    enclosed = list(enclosures(text))
    for claim, content in enclosed:
        matches = list(_EQUATION.finditer(content[: 5 * LONGEST]))
        is_whole = len(content) <= 5 * LONGEST and matches and stands(content, *matches[-1].span())
        found = [_written(each[0], target) for each in matches] if is_whole else []
        # Words may name the target, but anything else would be a part of the expression.
        has_more = re.search(r"[\\√]|[a-z]\(", content) or _is_unbalanced(content)
        equations = [each for each in found if each != str(target)]
        if equations or not _is_result(text, claim.start):
            yield claim._replace(values=(content,) if has_more else tuple(equations or found))
    for match in list(_EQUATION.finditer(text))[-4 * MOST_CLAIMS :]:
        start, written = match.start(), _written(match[0], target)
        if any(claim.start <= start < claim.end for claim, _ in enclosed):
            continue
        before = lead(text, start)
        if re.match("[A-Za-z{√]", before[-1:]):
            written = before[-1] + written  # The argument of some function.
        is_stated = any(not before[m.end() :].strip(' \n:"') for m in MARKER.finditer(before))
        end = start + len(match[0].rstrip())
        if _MISSES.match(text, end):
            continue
        uses_all = any(_uses(side, numbers) for side in written.split("="))
        if is_stated and written != str(target):
            yield Claim(start, end, "stated", (written,))
        elif uses_all and not _admits_a_miss(written, target):
            yield Claim(start, end, "prose", (written,))


def _in_one_spelling(claims: Iterator[Claim]) -> list[Claim]:
    """Brackets that change no value make no new attempt."""
    spellings: dict[object, str] = {}

    def spelled(each: str) -> str:
        return spellings.setdefault((re.sub("[()]", "", each), work_out(each)), each)

    return [claim._replace(values=tuple(map(spelled, claim.values))) for claim in claims]


def _is_unbalanced(content: str) -> bool:
    return content.count("(") != content.count(")") and not re.search("[a-z]{2}", content)


def _is_result(text: str, start: int) -> bool:
    """Whether a box only closes an equation, as in `6 * 7 + 2 = ⟦44⟧`."""
    return text[max(0, start - 3) : start].rstrip().endswith("=")


def _written(equation: str, target: int) -> str:
    """One spelling, without the sides that only give the target."""
    equation = re.sub(r"(?<!\d) | (?!\d)", "", equation.removeprefix("- ").translate(_BRACKETS))
    equation = re.sub(r"(=-?\d++)!\Z", r"\1", equation)  # Joy, and no factorial.
    equation = re.sub(r"(?<=[\d)])\(", "*(", re.sub(r"\)(?=\d)", ")*", equation.rstrip("(*= ")))
    if equation.count("(") == equation.count(")") + 1 and equation.startswith("("):
        equation = equation[1:]  # It opens a remark.
    elif equation.count(")") == equation.count("(") + 1 and equation.endswith(")"):
        equation = equation[:-1]
    sides = [side for side in equation.split("=") if side != str(target)]
    steps_hold = len(sides) > 1 and all(work_out(side) == target for side in sides[1:])
    return "=".join(sides[:1] if steps_hold else sides) or str(target)


def _uses(expression: str, numbers: list[int]) -> bool:
    used = _NUMBER.findall(expression)
    return sorted(used) == sorted(map(str, numbers))


def _admits_a_miss(equation: str, target: int) -> bool:
    """A try that is worked out to another number is a part of the search."""
    result = equation.rpartition("=")[2]
    return "=" in equation and not _OPERATION.search(result) and work_out(result) != target


def _solves(expression: str, numbers: list[int], target: int) -> bool:
    return _uses(expression, numbers) and work_out(expression) == target
