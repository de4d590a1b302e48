"""How long samplers and learners have waited for each other. Only the journal holds that."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlvr.stages.artifacts.atomic import DamagedError, read_json, write_json

WAITS = "waits.json"
EVEN = 0.15
"""Waits that differ by less than this share of the time are in balance."""


class Waits(NamedTuple):
    """Seconds, over the iterations of the latest command that trained, but its first and last."""

    samplers: int
    learners: int
    seconds: float = 0.0
    samplers_waited: float = 0.0
    learners_waited: float = 0.0
    verifying: float = 0.0
    """After a draw's last sample, when the samplers can only wait."""

    def plus(self, *seconds: float) -> "Waits":
        sums = (sum(pair) for pair in zip(self[2:], seconds, strict=True))
        return Waits(self.samplers, self.learners, *sums)

    def write(self, journal: Path) -> None:
        write_json(journal / WAITS, self._asdict())

    def __str__(self) -> str:
        return (
            f"With cluster.samplers: {self.samplers} and cluster.workers: {self.learners}, the "
            f"samplers waited {self.samplers_waited / self.seconds:.0%} of the time and the "
            f"learners {self.learners_waited / self.seconds:.0%}. {self._advice()}"
        )

    def _advice(self) -> str:
        sampling = self.seconds - self.samplers_waited
        if self.verifying > max(sampling, self.seconds - self.learners_waited):
            return "Both wait for verification: raise a reward's concurrency, or add cores."
        gap = (self.learners_waited - self.samplers_waited) / self.seconds
        if abs(gap) < EVEN:
            return "The two sides are in balance."
        busy, idle = ("samplers", "workers") if gap > 0 else ("workers", "samplers")
        if (self.learners if gap > 0 else self.samplers) == 1:
            return f"Give any further device to cluster.{busy}."
        return f"Move devices from cluster.{idle} to cluster.{busy}."


def read_waits(journal: Path) -> Waits | None:
    with suppress(DamagedError):
        if (journal / WAITS).exists():
            return Waits(**read_json(journal / WAITS))
    return None
