"""The user's verifier and rewards: `function(response, row)`, called in worker processes."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rlvr.stages.user_code import UserCode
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

    def call(self, reference: str, attempts: Sequence[Attempt]) -> list[float | str]:
        """For each attempt a finite number, or the status that says why there is none."""
        jobs = [(reference, attempt.response, _row(attempt)) for attempt in attempts]
        return [_number_or_fault(reference, result) for result in self._pool.map(jobs)]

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
