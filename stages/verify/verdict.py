"""What a verifier is asked, and what it answers."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from rlvr.stages.artifacts.batch import Batch, Conversation
from rlvr.stages.artifacts.problems import Problem

FAULT = "fault: "
"""Opens the status of a response whose verifier or reward broke; the rest says how."""
OWN_TIMEOUT = "its timeout"


def met_a_limit(status: str) -> bool:
    """Whether more time or memory might have given another verdict."""
    faults = (
        "ran past verify.timeout",
        f"ran past {OWN_TIMEOUT}",
        "ran past rollout.step_timeout",
        "than rollout.max_observation_chars",
        "MiB of memory",
        "raised MemoryError",
    )
    return status in ("timeout", "memory") or any(words in status for words in faults)


class Attempt(NamedTuple):
    problem: Problem
    response: str

    @property
    def key(self) -> Hashable:
        """Names a sample in any batch that holds it. None, if it is in none."""
        return None


class Sampled(Attempt):
    """One that knows its row of the rollouts. Other columns are read only if they are wanted."""

    _rollouts: Batch
    _row: int

    @classmethod
    def of(cls, problem: Problem, rollouts: Batch, row: int) -> Self:
        if (opens_think := rollouts["opens_think"][row]) is not None:
            problem = _of_the_last_turn(problem, opens_think, rollouts["turns"][row])
        attempt = cls(problem, rollouts["text"][row])
        attempt._rollouts, attempt._row = rollouts, row
        return attempt

    @property
    def key(self) -> Hashable:
        return self.problem.id, self.response, *map(self.column, ("iteration", "group", "sample"))

    def column(self, name: str) -> Any:
        return self._rollouts[name][self._row]

    def conversation(self) -> Conversation | None:
        return self._rollouts.conversation(self._row)


def _of_the_last_turn(problem: Problem, opens_think: bool, turns: int) -> Problem:
    """A prefill opens only the first."""
    checks = problem.checks | {"prefill": ""} if turns > 1 else problem.checks
    return replace(problem, opens_think=opens_think, checks=checks)


@dataclass(frozen=True)
class Verdict:
    correct: bool
    score: float
    """In [0, 1]."""
    status: str
    extracted: str | None = None
    logged: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What the user's functions said beside their scores, by `<part>/<key>`."""

    @property
    def faulty(self) -> bool:
        """The verifier broke, so nothing is known about the response."""
        return self.status.startswith(FAULT)

    def logging(self, part: str, logged: dict[str, Any]) -> "Verdict":
        named = {f"{part}/{key}": value for key, value in logged.items()}
        return replace(self, logged=self.logged | named) if named else self

    @classmethod
    def of(cls, status: str, extracted: str | None = None) -> "Verdict":
        """All or nothing, by status."""
        return cls(status == "correct", float(status == "correct"), status, extracted)
