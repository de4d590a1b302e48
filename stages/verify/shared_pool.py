"""What the pools have in common: one queue of jobs, which several threads may add to."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from itertools import count
from typing import Any, NamedTuple

from rlvr.stages.verify.pool_process import TICK


class Job(NamedTuple):
    number: int
    arguments: Sequence[Any]
    result: Future[Any]


class SharedPool(ABC):
    """Whichever caller holds the lock tends the processes, and does so for every caller's jobs."""

    def __init__(self) -> None:
        self._lock, self._numbers, self._is_closing = threading.RLock(), count(), False
        self._waiting: deque[Job] = deque()
        self._running: dict[int, Job] = {}

    def map(self, jobs: Sequence[Sequence[Any]]) -> list[Any]:
        """For each list of arguments, the handler's result or a Failure."""
        own = [Job(next(self._numbers), arguments, Future()) for arguments in jobs]
        self._waiting.extend(own)
        for job in own:
            while not job.result.done():
                self._take_a_turn(job)
        return [job.result.result() for job in own]

    def close(self) -> None:
        """Callers that still wait are cancelled. A later `map` starts processes anew."""
        self._is_closing = True  # or a caller might take the lock again and again
        with self._lock:
            self._fail(CancelledError())
            self._is_closing = False

    @abstractmethod
    def _tend(self) -> dict[int, Any]:
        """Begin what there is room for, and wait a tick at most. Returns results by job number."""

    @abstractmethod
    def _end_processes(self) -> None: ...

    def _next_job(self) -> tuple[int, Sequence[Any]]:
        job = self._waiting.popleft()
        self._running[job.number] = job
        return job.number, job.arguments

    def _queue_again(self, number: int) -> None:
        self._waiting.append(self._running.pop(number))

    def _take_a_turn(self, awaited: Job) -> None:
        if not self._lock.acquire(timeout=TICK):
            return
        try:
            if self._is_closing:
                self._fail(CancelledError())
            elif not awaited.result.done():
                for number, result in self._tend().items():
                    self._running.pop(number).result.set_result(result)
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self._lock.release()

    def _fail(self, error: BaseException) -> None:
        self._end_processes()
        while self._waiting:
            self._next_job()
        while self._running:
            self._running.popitem()[1].result.set_exception(error)
