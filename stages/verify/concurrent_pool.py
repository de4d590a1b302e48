"""Many calls at once in one process, for functions that mostly wait for a service.

Calls that share a process can spoil one another's time and memory. So the only limit that decides
a result here is a call's own waiting, counted while nothing else in the process has work to do.
If the process crashes, outgrows its memory, computes for long or has its loop blocked, the calls
under suspicion are made again one to a process, where the blame is plain.
"""

import select
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from rlvr.stages.verify.pool import Pool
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

SUSPECT, DISTURBED = object(), object()
"""In place of a result: the call is to be made again alone, or beside others."""


class ConcurrentPool(SharedPool):
    def __init__(self, service: Service, concurrency: int, processes: int) -> None:
        super().__init__()
        self._service, self._concurrency = service, concurrency
        self._alone = Pool(service, min(processes, concurrency))
        self._worker: _Worker | None = None
        self._suspects: list[int] = []

    def close(self) -> None:
        self._alone.close()  # first, since the caller that holds the lock may be waiting there
        super().close()

    def _end_processes(self) -> None:
        self._alone.close()
        self._suspects = []
        if self._worker:
            self._worker.kill()
            self._worker = None

    def _tend(self) -> dict[int, Any]:
        """Suspects wait until nothing else runs, so that `concurrency` stays the limit."""
        if not self._waiting and len(self._suspects) == len(self._running):
            suspects, self._suspects = self._suspects, []
            again = self._alone.map([self._running[number].arguments for number in suspects])
            return dict(zip(suspects, again, strict=True))
        if not self._worker or self._worker.has_ended():
            self._worker = _Worker(self._service, self._concurrency)
        while self._waiting and self._worker.has_room():
            self._worker.begin(*self._next_job())
        results = {}
        for number, result in self._worker.wait().items():
            if result is DISTURBED:
                self._queue_again(number)
            elif result is SUSPECT:
                self._suspects.append(number)
            else:
                results[number] = result
        return results


@dataclass
class _Clocks:
    """Seconds of the whole process since one call began."""

    cpu_at_start: float
    elapsed: float = 0.0
    asleep: float = 0.0
    loop_free: float = 0.0


class _Worker(PoolProcess):
    def __init__(self, service: Service, concurrency: int) -> None:
        super().__init__("rlvr.stages.verify.concurrent_worker", service, concurrency, TICK)
        self._concurrency = concurrency
        self._calls: dict[int, _Clocks] = {}
        self._ready, self._starting = False, 0.0
        self._is_spoilt = False
        """A call hangs in it, which only killing the process will end."""
        self._next_look = time.monotonic() + TICK
        # A call that holds the GIL keeps the worker from reading, and someone has to watch it.
        self._sender = ThreadPoolExecutor(1)

    def kill(self) -> None:
        super().kill()
        self._sender.shutdown(cancel_futures=True)

    def has_ended(self) -> bool:
        if has_ended := self._ready and not self._calls and self.exit_code is not None:
            self.kill()
        return has_ended

    def has_room(self) -> bool:
        return self._ready and not self._is_spoilt and len(self._calls) < self._concurrency

    def begin(self, index: int, arguments: Sequence[Any]) -> None:
        self._calls[index] = _Clocks(self.cpu_seconds())
        self._sender.submit(self.send, [index, arguments])

    def wait(self) -> dict[int, Any]:
        """The calls that have ended. Looks keep their own time: a worker that writes is awake."""
        if (left := self._next_look - time.monotonic()) <= 0:
            done = self._look()
            self._next_look = time.monotonic() + TICK
        else:
            done = self._read() if self._is_readable(left) else {}
        if self._is_spoilt and not self._calls:
            self.kill()
        return done

    def _is_readable(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self.output, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def _read(self) -> dict[int, Any]:
        replies = self.receive()
        if replies is None:
            if not self._ready:
                raise no_start(self.crash())
            return self._give_up(list(self._calls))
        done = {}
        for reply in replies:
            self._ready = True
            if "beat" in reply:
                for clocks in self._calls.values():
                    clocks.loop_free += TICK
            elif self._calls.pop(reply.get("job", -1), None):
                result = outcome(reply)
                lacked_memory = isinstance(result, Failure) and result.kind == "memory"
                self._is_spoilt |= lacked_memory
                done[reply["job"]] = SUSPECT if lacked_memory else result
        return done

    def _look(self) -> dict[int, Any]:
        """Time is counted in looks, so that during which this process was suspended is left out."""
        if not self._ready:
            self._starting += TICK
            if self._starting > START_SECONDS:
                raise no_start(late_start())
            return {}
        if self.is_too_large():
            return self._give_up(list(self._calls))
        asleep, cpu = TICK if self.are_all_asleep() else 0.0, self.cpu_seconds()
        for clocks in self._calls.values():
            clocks.elapsed += TICK
            clocks.asleep += asleep
        late = [index for index, clocks in self._calls.items() if self._has_waited_out(clocks)]
        for index in late:
            del self._calls[index]
            self._is_spoilt = True
        suspects = [index for index, clocks in self._calls.items() if self._is_suspect(clocks, cpu)]
        timeouts = dict.fromkeys(late, self._service.timeout())
        return timeouts | (self._give_up(suspects) if suspects else {})

    def _has_waited_out(self, clocks: _Clocks) -> bool:
        return min(clocks.asleep, clocks.loop_free) > self._service.seconds

    def _is_suspect(self, clocks: _Clocks, cpu: float) -> bool:
        held_up = max(cpu - clocks.cpu_at_start, clocks.asleep - clocks.loop_free)
        return held_up > self._service.seconds or clocks.elapsed > self._service.wall_seconds

    def _give_up(self, suspects: list[int]) -> dict[int, Any]:
        self.kill()
        calls, self._calls = self._calls, {}
        return dict.fromkeys(calls, DISTURBED) | dict.fromkeys(suspects, SUSPECT)
