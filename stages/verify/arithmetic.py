"""`builtin:arithmetic`: the model writes `calc(48 - 19)`, and the verifier works it out."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import islice

from rlvr.stages.verify.four_operations import CALL, LONGEST, bracketed, work_out
from rlvr.stages.verify.math import stance
from rlvr.stages.verify.math.alternatives import offered_after, offered_before
from rlvr.stages.verify.math.mentions import values
from rlvr.stages.verify.math.notation import tidy
from rlvr.stages.verify.math.numbers import Number, exactly, read_number, same_number
from rlvr.stages.verify.math.question import question_of
from rlvr.stages.verify.math.statements import Claim
from rlvr.stages.verify.verdict import Attempt, Verdict

MOST_CALLS = 8


class ArithmeticGrader:
    def grade(self, attempts: Sequence[Attempt]) -> list[Verdict]:
        return [_verdict(attempt) for attempt in attempts]

    def check_golds(self, golds: Sequence[str]) -> list[str | None]:
        return [None if _gold(gold) else "the gold answer is not a number" for gold in golds]

    def answer_classes(self, answers: Sequence[str | None]) -> list[int | None]:
        """Expressions with one value are one answer."""
        classes: dict[Fraction | str, int] = {}
        keys = (
            answer if (value := work_out(answer or "")) is None else value for answer in answers
        )
        return [None if key is None else classes.setdefault(key, len(classes)) for key in keys]

    def close(self) -> None:
        """It holds no process."""


def _verdict(attempt: Attempt) -> Verdict:
    problem, response = attempt
    response = question_of(problem.prompt).without_copies(response)
    gold, calls = _gold(problem.answer), _calls(response)
    if gold is None:
        return Verdict.of("no_gold")
    if not calls or not _stands(response, calls[-1]):
        return Verdict.of("no_answer")
    tolerance = float(problem.checks.get("tolerance") or 0)
    # Every call must be right, and any number offered beside one, or guesses would be paid.
    offered = [text for call in calls for text in _offered(response, call)]
    right = len(calls) <= MOST_CALLS and all(
        value is not None and same_number(gold, exactly(value), tolerance)
        for value in map(work_out, offered)
    )
    return Verdict.of("correct" if right else "wrong", "; ".join(dict.fromkeys(offered)))


def _gold(answer: str) -> Number | None:
    return read_number(tidy(answer)) if len(answer) <= LONGEST else None


def _stands(response: str, call: Claim) -> bool:
    before, after = response[: call.start], response[call.end :]
    return stance.is_asserted(before, after) and stance.withdrawal(after) is None


def _offered(response: str, call: Claim) -> list[str]:
    """The call, and the 30 of `calc(29) or 30`."""
    beside = offered_before(response, call, 0, values) + offered_after(response, call, values)
    return [call.text or "", *(text for text in beside if work_out(text) is not None)]


def _calls(response: str) -> list[Claim]:
    """What stands in each `calc(...)`, up to one call more than is allowed."""
    calls = islice(CALL.finditer(response), MOST_CALLS + 1)
    return [_claim(response, call) for call in calls]


def _claim(response: str, call: re.Match[str]) -> Claim:
    """A call that does not close in time keeps its opening bracket, and so has no value."""
    if (text := bracketed(response, call.end())) is None:
        begun = response[call.end() : call.end() + LONGEST + 1]
        return Claim(call.start(), call.end(), f"({begun}", "box")
    return Claim(call.start(), call.end() + len(text) + 1, text.strip(), "box")
