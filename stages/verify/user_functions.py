"""The user's verifier and rewards: `function(response, row)`, called in worker processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.outages import Job, Retries
from rlvr.stages.verify.pool import Failure, Pool, Service
from rlvr.stages.verify.verdict import FAULT, Attempt

MEMORY_BYTES = 8 << 30
SERVE = "rlvr.stages.verify.user_calls:serve"


class UserFunctions:
    def __init__(self, references: list[str], code: UserCode, seconds: float, workers: int) -> None:
        code.sources(references)
        arguments = [references, code.files]
        service = Service(SERVE, arguments, seconds, MEMORY_BYTES, code.root.resolve())
        self._pool = Pool(service, workers)
        self._retries: Retries | None = None
        self._worked: dict[str, Job] = {}
        """For each function, a call that it has answered."""

    @contextmanager
    def retrying(self, retries: Retries) -> Iterator[None]:
        """Meanwhile, a function whose service is down is waited for."""
        self._retries = retries
        try:
            yield
        finally:
            self._retries = None

    def call(self, reference: str, attempts: Sequence[Attempt]) -> list[float | str]:
        """For each attempt a finite number, or the status that says why there is none."""
        jobs = [(reference, attempt.response, _row(attempt)) for attempt in attempts]
        results = self._pool.map(jobs)
        for job, result in zip(jobs, results, strict=True):
            if not isinstance(result, Failure):
                self._worked[reference] = job
        if self._retries:
            worked = self._worked.get(reference)
            if jobs and not worked and (graded := self._retries.recall()):
                worked = (reference, graded.response, _row(graded))
            self._retries.wait_out(reference, self._pool.map, jobs, results, worked)
        return [_number_or_fault(reference, result) for result in results]

    def close(self) -> None:
        self._pool.close()


def _row(attempt: Attempt) -> dict[str, Any]:
    problem = attempt.problem
    fields = {name: getattr(problem, name) for name in ("id", "task", "prompt", "answer")}
    return problem.columns | fields


def _number_or_fault(reference: str, result: Failure | float | str) -> float | str:
    if isinstance(result, float):
        return result
    return fault(reference, result.message if isinstance(result, Failure) else result)


def fault(reference: str, what_happened: str) -> str:
    shown = Path(reference).name if Path(reference).is_absolute() else reference
    return f"{FAULT}{shown} {what_happened}"
