"""What a verifier is asked, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple

from rlvr.stages.artifacts.problems import Problem

FAULT = "fault: "
"""Opens the status of a response whose verifier or reward broke; the rest says how."""


def met_a_limit(status: str) -> bool:
    """Whether more time or memory might have given another verdict."""
    faults = ("ran past verify.timeout", "MiB of memory", "raised MemoryError")
    return status in ("timeout", "memory") or any(words in status for words in faults)


class Attempt(NamedTuple):
    problem: Problem
    response: str


@dataclass(frozen=True)
class Verdict:
    correct: bool
    score: float
    """In [0, 1]."""
    status: str
    extracted: str | None = None

    @property
    def faulty(self) -> bool:
        """The verifier broke, so nothing is known about the response."""
        return self.status.startswith(FAULT)

    @classmethod
    def of(cls, status: str, extracted: str | None = None) -> "Verdict":
        """All or nothing, by status."""
        return cls(status == "correct", float(status == "correct"), status, extracted)
