"""The user's verifier and rewards: `function(response, row)`, called in worker processes."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.outages import Job, Retries
from rlvr.stages.verify.pool import Failure, Pool, Service
from rlvr.stages.verify.verdict import FAULT, Attempt

MEMORY_BYTES = 8 << 30


class UserFunctions:
    def __init__(self, references: list[str], code: UserCode, seconds: float, workers: int) -> None:
        code.sources(references)
        arguments = [references, code.files]
        service = Service(
            f"{__name__}:serve", arguments, seconds, MEMORY_BYTES, code.root.resolve()
        )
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


def serve(
    references: list[str], files: dict[str, str]
) -> Callable[[str, str, dict[str, Any]], float | str]:
    """Runs in the worker, whose folder is the workspace."""
    code = UserCode(Path.cwd(), files, is_snapshot=True)
    functions = {reference: code.function(reference) for reference in references}

    def call(reference: str, response: str, row: dict[str, Any]) -> float | str:
        random.seed(ascii((row["id"], response)))  # Whichever worker gets the job.
        value = functions[reference](response, row)
        if not hasattr(value, "__float__"):
            return f"returned {'None' if value is None else type(value).__name__}, not a number"
        return float(value) if math.isfinite(value) else f"returned {float(value)}"

    return call
