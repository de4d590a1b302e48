"""Routes each response to the verifier of its row: a built-in one, or the user's own."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.verify import ARITHMETIC, BUILT_IN_VERIFIERS, COUNTDOWN, VerifyParams
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.arithmetic import ArithmeticGrader
from rlvr.stages.verify.choice.grader import check_choice, grade_choice, is_choice
from rlvr.stages.verify.countdown import check_countdown, grade_countdown
from rlvr.stages.verify.head_start import HeadStart
from rlvr.stages.verify.knights import check_knights, grade_knights
from rlvr.stages.verify.math.grader import MathGrader
from rlvr.stages.verify.think import graded_text
from rlvr.stages.verify.user_functions import UserFunctions, fault
from rlvr.stages.verify.verdict import Attempt, Verdict

if TYPE_CHECKING:
    from rlvr.stages.verify.code.grader import CodeGrader

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 8


class Verifier(AbstractContextManager["Verifier"]):
    """Its processes start when they are first needed, and stay warm until `close`."""

    def __init__(
        self, params: VerifyParams, code: UserCode, workers: int | None = None, steps: int = 1
    ) -> None:
        """`steps` is the length of the run, which a reward in TRL's style may ask for."""
        self.params = params
        self.has_clipped = False
        """The user has been told that a score is a clipped reward."""
        self._workers = workers or workers_here()
        self.functions = UserFunctions(
            params.user_functions(), code, params.timeout, self._workers, steps
        )
        self._math = MathGrader(params.strict, params.timeout, self._workers)
        self._arithmetic = ArithmeticGrader()
        self._code: CodeGrader | None = None
        self._starting_code, self._early = threading.Lock(), HeadStart()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.functions.close()
        self._early.abandon(self._close_graders)

    def _close_graders(self) -> None:
        self._math.close()
        self._arithmetic.close()
        if self._code is not None:
            self._code.close()
            self._code = None

    def name_for(self, problem: Problem | None) -> str:
        """The verifier that grades it: its source's, or `verify.verifier`."""
        return (problem and problem.verifier) or self.params.verifier

    def is_built_in(self, problem: Problem) -> bool:
        return self.name_for(problem) in BUILT_IN_VERIFIERS

    def begin(self, attempts: Sequence[Attempt]) -> None:
        """Grade these in the background, for `grade` to find."""
        for name in dict.fromkeys(self.name_for(each.problem) for each in attempts):
            own = [each for each in attempts if self.name_for(each.problem) == name]
            if function := self.params.user_verifier(name):
                self.functions.begin(function, own)
            else:
                self._early.begin(self._grade_built_in, own, [each.key for each in own])

    def grade(self, attempts: Sequence[tuple[Problem, str]]) -> list[Verdict]:
        """One verdict for each pair of a problem and a response."""
        names = [self.name_for(problem) for problem, _ in attempts]
        return _routed(
            [each if isinstance(each, Attempt) else Attempt(*each) for each in attempts],
            names,
            **{name: partial(self._grade_by, name) for name in set(names)},
        )

    def check_problems(self, problems: Sequence[Problem]) -> list[str | None]:
        """For each problem None, or why its gold cannot be graded."""
        return _routed(
            problems,
            [self._route(each) if self.is_built_in(each) else "own" for each in problems],
            own=lambda own: [None] * len(own),
            choice=_each(check_choice),
            countdown=_each(check_countdown),
            knights=_each(check_knights),
            math=lambda math: self._math.check_golds([problem.answer for problem in math]),
            arithmetic=lambda sums: self._arithmetic.check_golds([each.answer for each in sums]),
            code=lambda code: self._code_grader().check_problems(code),
        )

    def answer_classes(
        self, answers: Sequence[str | None], problem: Problem | None = None
    ) -> list[int | None]:
        """One number for each set of equivalent answers, counted by first appearance."""
        if problem is None:
            route = "arithmetic" if self.params.verifier == ARITHMETIC else "math"
        else:
            route = self._route(problem) if self.is_built_in(problem) else "own"
        if route in ("math", "arithmetic"):
            return (self._math if route == "math" else self._arithmetic).answer_classes(answers)
        # The other verifiers extract an answer in one spelling.
        distinct = [answer for answer in dict.fromkeys(answers) if answer is not None]
        return [None if answer is None else distinct.index(answer) for answer in answers]

    def _grade_by(self, name: str, attempts: list[Attempt]) -> list[Verdict]:
        if not (function := self.params.user_verifier(name)):
            keys = [each.key for each in attempts]
            return self._early.results(self._grade_built_in, attempts, keys)
        answers = self.functions.answers(
            function, attempts, lambda each: self.name_for(each) == name
        )
        return [
            _user_verdict(function.function, value).logging("task", logged)
            for value, logged in answers
        ]

    def _grade_built_in(self, attempts: list[Attempt]) -> list[Verdict]:
        pairs = [(problem, graded_text(problem, response)) for problem, response in attempts]
        return _routed(
            [Attempt(problem, answer or "") for problem, answer in pairs],
            [
                "unclosed" if answer is None else self._route(problem, answer)
                for problem, answer in pairs
            ],
            choice=_each(grade_choice, self.params.strict),
            countdown=_each(grade_countdown, self.params.strict),
            knights=_each(grade_knights, self.params.strict),
            math=self._math.grade,
            arithmetic=self._arithmetic.grade,
            code=lambda code: self._code_grader().grade(code),
            unclosed=lambda unclosed: [Verdict.of("unclosed_think")] * len(unclosed),
        )

    def _route(self, problem: Problem, response: str | None = None) -> str:
        """Which of the built-in verifiers reads it."""
        if problem.task != "math":
            return problem.task
        if named := {ARITHMETIC: "arithmetic", COUNTDOWN: "countdown"}.get(self.name_for(problem)):
            return named
        return "choice" if is_choice(problem, response) else "math"

    def _code_grader(self) -> "CodeGrader":
        with self._starting_code:
            if self._code is None:
                from rlvr.stages.verify.code.grader import CodeGrader

                self._code = CodeGrader(self.params.sandbox, self._workers)
            return self._code


def _user_verdict(reference: str, value: float | str | None) -> Verdict:
    if isinstance(value, str):
        return Verdict.of(value)
    if value is None:
        return Verdict.of(fault(reference, "returned None, so the response has no score"))
    if not 0 <= value <= 1:
        return Verdict.of(fault(reference, "returned a score outside 0 to 1"))
    return Verdict(value == 1, value, "correct" if value == 1 else "wrong")


def _routed(
    items: Sequence[Item],
    routes: Sequence[str],
    /,
    **handlers: Callable[[list[Item]], list[Result]],
) -> list[Result]:
    """Give each handler its items in one batch, and put the results back in order."""
    batches: dict[str, list[Item]] = {}
    for item, route in zip(items, routes, strict=True):
        batches.setdefault(route, []).append(item)
    results = {route: iter(handlers[route](batch)) for route, batch in batches.items()}
    return [next(results[route]) for route in routes]


def _each(
    function: Callable[..., Result], *settings: object
) -> Callable[[list[Any]], list[Result]]:
    return lambda items: [function(item, *settings) for item in items]


def workers_here() -> int:
    return min(_cores(), MOST_WORKERS)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
