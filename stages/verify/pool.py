"""Warm worker processes that can be killed in the middle of any computation.

A job's deadline counts the time that it computes or sleeps, not the time that it waits for a core,
so a busy machine changes no result. Jobs and results cross the pipes as lines of JSON.
"""

import contextlib
import json
import math
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from rlvr.stages.errors import UserError

TICK = 0.05
"""Seconds between two looks at a busy worker."""
START_SECONDS = 600
BACKSTOP = 30
"""A job that is merely starved of CPU is stopped after this many deadlines of wall time."""
JOBS_PER_START = 8
"""A further process is worth starting for about this many jobs."""
GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]
"""Kills its process group when its input closes, as it does however this process ends. A worker
could not do so itself: inside a huge power, Python runs no other thread and no signal handler."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["timeout", "memory", "unreachable", "error"]
    message: str
    """Completes a sentence that starts with the function's name."""


@dataclass(frozen=True)
class Service:
    factory: str
    """`module:function`, called once in each worker with `arguments`. It returns the handler."""
    arguments: list[Any]
    seconds: float
    memory_bytes: int
    folder: Path | None = None


class Pool:
    def __init__(self, service: Service, size: int) -> None:
        self._service, self._size = service, size
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()

    def map(self, jobs: Sequence[Sequence[Any]]) -> list[Any]:
        """For each list of arguments, the handler's result or a Failure."""
        with self._lock:
            try:
                return self._run(jobs)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _run(self, jobs: Sequence[Sequence[Any]]) -> list[Any]:
        waiting = deque(range(len(jobs)))
        results: dict[int, Any] = {}
        while len(results) < len(jobs):
            self._replenish(len(waiting))
            for worker in self._workers:
                if waiting and worker.ready and worker.job is None:
                    worker.begin(waiting[0], jobs[waiting.popleft()])
            readable = self._wait()
            for worker in self._workers:
                done = worker.read() if worker in readable else worker.watch()
                if worker.was_worn_out:  # The fault may lie with the jobs before this one.
                    waiting.extend(done)
                else:
                    results |= done
        return [results[index] for index in range(len(jobs))]

    def _replenish(self, waiting: int) -> None:
        for worker in [worker for worker in self._workers if worker.died_idle()]:
            self._workers.remove(worker)
            worker.kill()
        while len(self._workers) < min(self._size, math.ceil(waiting / JOBS_PER_START)):
            self._workers.append(_Worker(self._service))

    def _wait(self) -> list["_Worker"]:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.output, selectors.EVENT_READ, worker)
            return [key.data for key, _ in selector.select(TICK)]


class _Worker:
    def __init__(self, service: Service) -> None:
        self.ready = False
        self.job: int | None = None
        self.was_worn_out = False
        """It ran out of memory in a job that was not its first."""
        self._service = service
        self._received = b""
        self._served, self._weighed = 0, time.monotonic()
        self._looked, self._elapsed, self._asleep = time.monotonic(), 0.0, 0.0
        # A group of its own also keeps the terminal's Ctrl-C away from the worker.
        self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlvr.stages.verify.pool_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=service.folder,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            process_group=self._guard.pid,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self.output = self._process.stdin, self._process.stdout
        self._send([service.factory, service.arguments, service.seconds])

    def begin(self, index: int, arguments: Sequence[Any]) -> None:
        self.job = index
        self._send(arguments)
        self._looked, self._elapsed, self._asleep = time.monotonic(), 0.0, 0.0

    def died_idle(self) -> bool:
        return self.ready and self.job is None and self._process.poll() is not None

    def read(self) -> dict[int, Any]:
        """The finished job, if its result is whole."""
        chunk = os.read(self.output.fileno(), 1 << 16)
        if not chunk:
            self.kill()
            code = self._process.returncode
            crash = Failure("error", f"ended its process with code {code}")
            self.was_worn_out = code == -signal.SIGKILL and self._served > 0
            return self._finish(self._timeout() if code == -signal.SIGPROF else crash)
        self._received += chunk
        if not chunk.endswith(b"\n"):
            return {}
        reply, self._received = json.loads(self._received), b""
        if "refusal" in reply:
            raise UserError(reply["refusal"])
        self.ready = True
        return self._finish(Failure(**reply["failure"]) if "failure" in reply else reply["result"])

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

    def kill(self) -> None:
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.kill()
        for process in (self._process, self._guard):
            with contextlib.suppress(BrokenPipeError), process:
                pass  # Leaving the block closes its pipes, and waits for it.

    def _passed_limit(self) -> Failure | None:
        service = self._service
        if not self.ready:
            late = Failure("timeout", f"was not ready after {START_SECONDS} s")
            return late if self._elapsed > START_SECONDS else None
        if self._is_too_large():
            return Failure("memory", f"used over {service.memory_bytes >> 20} MiB of memory")
        with contextlib.suppress(psutil.Error):
            if psutil.Process(self._process.pid).status() == psutil.STATUS_SLEEPING:
                self._asleep += TICK
        if self._asleep > service.seconds or self._elapsed > BACKSTOP * max(service.seconds, 1):
            return self._timeout()
        return None

    def _is_too_large(self) -> bool:
        self._weighed = time.monotonic()
        with contextlib.suppress(psutil.Error):
            rss: int = psutil.Process(self._process.pid).memory_info().rss
            return rss > self._service.memory_bytes
        return False

    def _finish(self, result: Any) -> dict[int, Any]:
        if not self.ready:
            raise UserError(
                f"A grading process could not start: it {result.message}. Check that the files "
                "named in verify.verifier and verify.rewards can be imported."
            )
        index, self.job = self.job, None
        if index is None:
            return {}
        if isinstance(result, Failure) and result.kind == "memory":
            self.was_worn_out = self._served > 0
            self.kill()
        elif time.monotonic() - self._weighed > TICK and self._is_too_large():
            self.kill()  # Jobs too short to be watched have leaked.
        self._served += 1
        return {index: result}

    def _timeout(self) -> Failure:
        return Failure("timeout", f"ran past verify.timeout ({self._service.seconds:g} s)")

    def _send(self, message: Sequence[Any]) -> None:
        with contextlib.suppress(BrokenPipeError):  # `read` finds out why.
            self._input.write(json.dumps(message).encode() + b"\n")
            self._input.flush()
