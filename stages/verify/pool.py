"""Warm worker processes that can be killed in the middle of any computation.

A job's deadline counts the time that it computes or sleeps, not the time that it waits for a core,
so a busy machine changes no result. Jobs and results cross the pipes as lines of JSON.
"""

import math
import selectors
import signal
import time
from collections.abc import Sequence
from typing import Any

from rlvr.stages.verify.pool_process import (
    START_SECONDS,
    TICK,
    Failure,
    PoolProcess,
    Service,
    late_start,
    no_start,
    outcome,
)
from rlvr.stages.verify.shared_pool import SharedPool

__all__ = ["Failure", "Pool", "Service"]

JOBS_PER_START = 8
"""A further process is worth starting for about this many jobs."""


class Pool(SharedPool):
    def __init__(self, service: Service, size: int, jobs_per_start: int = JOBS_PER_START) -> None:
        super().__init__()
        self._service, self._size, self._jobs_per_start = service, size, jobs_per_start
        self._workers: list[_Worker] = []

    def _end_processes(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _tend(self) -> dict[int, Any]:
        self._replenish(len(self._waiting))
        for worker in self._workers:
            if self._waiting and worker.ready and worker.job is None:
                worker.begin(*self._next_job())
        readable, results = self._wait(), {}
        for worker in self._workers:
            done = worker.read() if worker in readable else worker.watch()
            for number, result in done.items():
                if worker.was_worn_out:  # The fault may lie with the jobs before this one.
                    self._queue_again(number)
                else:
                    results[number] = result
        return results

    def _replenish(self, waiting: int) -> None:
        for worker in [worker for worker in self._workers if worker.died_idle()]:
            self._workers.remove(worker)
            worker.kill()
        while len(self._workers) < min(self._size, math.ceil(waiting / self._jobs_per_start)):
            self._workers.append(_Worker(self._service))

    def _wait(self) -> list["_Worker"]:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.output, selectors.EVENT_READ, worker)
            return [key.data for key, _ in selector.select(TICK)]


class _Worker(PoolProcess):
    def __init__(self, service: Service) -> None:
        super().__init__("rlvr.stages.verify.pool_worker", service, service.seconds)
        self.ready = False
        self.job: int | None = None
        self.was_worn_out = False
        """It ran out of memory in a job that was not its first."""
        self._served, self._weighed = 0, time.monotonic()
        self._looked, self._elapsed, self._asleep = time.monotonic(), 0.0, 0.0

    def begin(self, index: int, arguments: Sequence[Any]) -> None:
        self.job = index
        self.send(arguments)
        self._looked, self._elapsed, self._asleep = time.monotonic(), 0.0, 0.0

    def died_idle(self) -> bool:
        return self.ready and self.job is None and self.exit_code is not None

    def read(self) -> dict[int, Any]:
        """The finished job, if its result is whole."""
        replies = self.receive()
        if replies is None:
            self.was_worn_out = self.exit_code == -signal.SIGKILL and self._served > 0
            is_late = self.exit_code == -signal.SIGPROF
            return self._finish(self._service.timeout() if is_late else self.crash())
        if not replies:
            return {}
        self.ready = True
        return self._finish(outcome(replies[0]))

    def watch(self) -> dict[int, Any]:
        """Stop a job that has passed a limit. The kernel sees to the limit on CPU time."""
        if time.monotonic() - self._looked < TICK or (self.ready and self.job is None):
            return {}
        # Counted in looks, so time during which this process was suspended is left out.
        self._looked = time.monotonic()
        self._elapsed += TICK
        failure = self._passed_limit()
        if failure is None:
            return {}
        self.kill()
        return self._finish(failure)

    def _passed_limit(self) -> Failure | None:
        service = self._service
        if not self.ready:
            return late_start() if self._elapsed > START_SECONDS else None
        if self._weighs_too_much():
            return Failure("memory", f"used over {service.memory_bytes >> 20} MiB of memory")
        if self.is_asleep():
            self._asleep += TICK
        if self._asleep > service.seconds or self._elapsed > service.wall_seconds:
            return service.timeout()
        return None

    def _weighs_too_much(self) -> bool:
        self._weighed = time.monotonic()
        return self.is_too_large()

    def _finish(self, result: Any) -> dict[int, Any]:
        if not self.ready:
            raise no_start(result)
        index, self.job = self.job, None
        if index is None:
            return {}
        if isinstance(result, Failure) and result.kind == "memory":
            self.was_worn_out = self._served > 0
            self.kill()
        elif time.monotonic() - self._weighed > TICK and self._weighs_too_much():
            self.kill()  # Jobs too short to be watched have leaked.
        self._served += 1
        return {index: result}
