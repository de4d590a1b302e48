"""The sampling process's end of the host and of each episode's process: asking, watching, killing.

A step's time is that in which it computes or sleeps, and not that in which it waits for a core, so
a busy machine changes no result.
"""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from rlvr.stages.episodes.terms import ERROR, FLOOD, TIMEOUT, Fault
from rlvr.stages.errors import UserError
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.pool_process import BACKSTOP, GUARD, START_SECONDS
from rlvr.stages.verify.user_functions import MEMORY_BYTES

TICK = 0.1
DESCRIPTORS = 4096
"""Each episode under way takes one, and the usual limit is 1024."""


class Host:
    def __init__(self, environments: Sequence[str], tools: Sequence[str], code: UserCode) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # the system allows no more
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, DESCRIPTORS), hard))
        self._control, theirs = socket.socketpair()
        self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rlvr.stages.episodes.host"],
                stdin=theirs.fileno(),
                cwd=code.root.resolve(),
                env=os.environ | {"PYTHONHASHSEED": "0"},
                process_group=self._guard.pid,
            )
        try:
            self._load([environments, tools, code.snapshot()])
        except BaseException:
            self.close()
            raise

    def fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # then `ours` ends at once, which tells the same
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        """With every episode's process, and all that those have started."""
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.kill()
        with self._control, self._process, self._guard:
            pass  # Leaving the block waits for both.

    def _load(self, arguments: list[Any]) -> None:
        self._control.settimeout(START_SECONDS)
        reply = {"refusal": "An environment or a tool ended its process, or hung, on import."}
        with suppress(OSError, ValueError), self._control.makefile("rw") as lines:
            print(json.dumps(arguments), file=lines, flush=True)
            reply = json.loads(lines.readline())
        if "refusal" in reply:
            raise UserError(reply["refusal"])


class Remote:
    """One episode's process. It starts with the first call, and each call blocks its thread."""

    def __init__(self, host: Host, seconds: float) -> None:
        self._host, self._seconds = host, seconds
        self._connection: socket.socket | None = None
        self._process: psutil.Process | None = None
        self.is_alive = True

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of `World`. Raises `Fault`."""
        try:
            if self._connection is None:
                self._connection = self._host.fork()
                self._process = psutil.Process(self._receive(method))
            self._connection.settimeout(START_SECONDS)
            self._connection.sendall(json.dumps([method, *arguments]).encode() + b"\n")
            reply = self._receive(method)
        except (OSError, ValueError, psutil.Error):
            self.kill()
            raise Fault(ERROR, f"ended its process in {method}") from None
        except Fault:
            self.kill()
            raise
        if "fault" in reply:
            raise Fault(*reply["fault"])
        return reply["result"]

    def hang_up(self) -> None:
        """Its process then ends by itself."""
        self.is_alive = False
        if self._connection:
            self._connection.close()

    def kill(self) -> None:
        with suppress(psutil.Error):
            family = [self._process, *self._process.children(True)] if self._process else []
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
        self.hang_up()

    def _receive(self, method: str) -> Any:
        assert self._connection
        self._connection.settimeout(TICK)
        received, clock = bytearray(), _Clock(self._process, self._seconds, method)
        while not received.endswith(b"\n"):
            try:
                chunk = self._connection.recv(1 << 16)
            except TimeoutError:
                clock.look()
                continue
            if not chunk:
                raise ConnectionError
            received += chunk
        return json.loads(received)


class _Clock:
    """Counted in looks, so time during which this process was suspended is left out."""

    def __init__(self, process: psutil.Process | None, seconds: float, method: str) -> None:
        self._process, self._seconds, self._method = process, seconds, method
        self._elapsed = self._spent = 0.0
        self._cpu: float | None = None

    def look(self) -> None:
        self._elapsed += TICK
        if self._process:
            self._watch(self._process)
        longest = BACKSTOP * max(self._seconds, 1) if self._process else START_SECONDS
        if self._spent > self._seconds or self._elapsed > longest:
            limit = f"rollout.step_timeout ({self._seconds:g} s)"
            raise Fault(TIMEOUT, f"ran past {limit} in {self._method}")

    def _watch(self, process: psutil.Process) -> None:
        with process.oneshot():
            cpu, rss = sum(process.cpu_times()[:2]), process.memory_info().rss
            asleep = 0.0 if process.status() == psutil.STATUS_RUNNING else TICK
        self._spent += max(asleep, 0.0 if self._cpu is None else cpu - self._cpu)
        self._cpu = cpu
        if rss > MEMORY_BYTES:
            raise Fault(FLOOD, f"used over {MEMORY_BYTES >> 20} MiB of memory in {self._method}")
