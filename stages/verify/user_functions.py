"""The user's verifiers and rewards, called in worker processes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.verify import UserFunction
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.concurrent_pool import ConcurrentPool
from rlvr.stages.verify.head_start import HeadStart
from rlvr.stages.verify.outages import Job, Retries, retry
from rlvr.stages.verify.pool import JOBS_PER_START, Pool
from rlvr.stages.verify.pool_process import Failure, Service
from rlvr.stages.verify.styles import Call, calls
from rlvr.stages.verify.verdict import FAULT, OWN_TIMEOUT, Attempt

MEMORY_BYTES = 8 << 30
SERVE = "rlvr.stages.verify.user_calls:serve"

Limits = tuple[int | None, float | None]
"""A concurrency and a timeout. Functions that agree in them share processes."""


class Answer(NamedTuple):
    value: float | str | None
    """A finite number, the status that says why there is none, or None for "does not apply"."""
    logged: dict[str, Any]


class UserFunctions:
    def __init__(
        self,
        functions: Sequence[UserFunction],
        code: UserCode,
        seconds: float,
        workers: int,
        steps: int = 1,
    ) -> None:
        """`steps` is the length of the run, for TRL's `trainer_state`."""
        self._code, self._seconds, self._workers, self._steps = code, seconds, workers, steps
        self._functions: list[UserFunction] = []
        self._pools: dict[Limits, Pool | ConcurrentPool] = {}
        self._retries: Retries | None = None
        self._early = HeadStart()
        self._worked: dict[str, Job] = {}
        """For each function, a call that it has answered."""
        for function in functions:
            self._add(function)

    @contextmanager
    def retrying(self, retries: Retries) -> Iterator[None]:
        """Meanwhile, a function whose service is down is waited for."""
        self._retries = retries
        try:
            yield
        finally:
            self._retries = None

    def begin(self, function: UserFunction, attempts: Sequence[Attempt]) -> None:
        """Make the calls in the background, for `answers` to find."""
        made, keys = self._calls(function, attempts)
        self._early.begin(self._pools[_limits(function)].map, [call.job for call in made], keys)

    def answers(
        self,
        function: UserFunction,
        attempts: Sequence[Attempt],
        grades: Callable[[Problem], bool] = lambda problem: True,
    ) -> list[Answer]:
        """One for each attempt. `grades` says which problems the function is ever asked about."""
        made, keys = self._calls(function, attempts)
        self._check_files(function)
        results = self._results(function, [call.job for call in made], keys, grades)
        self._check_files(function)
        answers: dict[int, Answer] = {}
        for call, result in zip(made, results, strict=True):
            if isinstance(result, Failure):
                result = [(result.message, {})] * len(call.places)
            for place, (value, logged) in zip(call.places, result, strict=True):
                said = fault(function.function, value) if isinstance(value, str) else value
                answers[place] = Answer(said, logged)
        return [answers[place] for place in range(len(attempts))]

    def close(self) -> None:
        self._early.abandon(self._close_pools)

    def _close_pools(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _calls(
        self, function: UserFunction, attempts: Sequence[Attempt]
    ) -> tuple[list[Call], list[Hashable]]:
        if function not in self._functions:  # a source's verifier
            self._add(function)
        made, name = calls(function, attempts, self._steps), function.model_dump_json()
        return made, [(name, *(attempts[place].key for place in call.places)) for call in made]

    def _results(
        self,
        function: UserFunction,
        jobs: list[Job],
        keys: list[Hashable],
        grades: Callable[[Problem], bool],
    ) -> list[Any]:
        run, key = self._pools[_limits(function)].map, function.model_dump_json()
        results = self._early.results(run, jobs, keys)
        retry(run, jobs, results, function.retries)
        for job, result in zip(jobs, results, strict=True):
            if not isinstance(result, Failure):
                self._worked[key] = job
        if self._retries:
            worked = self._worked.get(key)
            if jobs and not worked and (graded := self._retries.recall(grades)):
                worked = calls(function, graded, self._steps)[0].job
            self._retries.wait_out(function.function, run, jobs, results, worked)
        return results

    def _add(self, function: UserFunction) -> None:
        """Workers load their functions as they start, where no timeout runs."""
        self._code.sources([function.function])
        self._functions.append(function)
        concurrency, timeout = limits = _limits(function)
        if limits in self._pools:
            self._early.finish()
            self._pools[limits].close()
        styles = [(f.function, f.style) for f in self._functions if _limits(f) == limits]
        service = Service(
            SERVE,
            [styles, self._code.snapshot()],
            timeout or self._seconds,
            MEMORY_BYTES,
            self._code.root.resolve(),
            OWN_TIMEOUT if timeout else Service.limit,
        )
        is_batched = any(style == "trl" for _, style in styles)  # a job is then a whole group
        self._pools[limits] = (
            ConcurrentPool(service, concurrency, self._workers)
            if concurrency and concurrency > 1
            else Pool(service, concurrency or self._workers, 1 if is_batched else JOBS_PER_START)
        )

    def _check_files(self, function: UserFunction) -> None:
        for pattern in function.files:
            self._code.check_unchanged(pattern)


def _limits(function: UserFunction) -> Limits:
    return function.concurrency, function.timeout


def fault(reference: str, what_happened: str) -> str:
    return f"{FAULT}{shown_name(reference)} {what_happened}"


def shown_name(reference: str) -> str:
    """A status is stored, and so names no folder of this machine."""
    return Path(reference).name if Path(reference).is_absolute() else reference
