"""Runs one program on one problem's tests."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

from . import candidate, tester
from .compare import result_status, same_output
from .confine import cell_filter
from .spawner import Ending, SandboxFault, Spawner
from .terms import (
    EXIT_MEMORY,
    EXIT_UNREADABLE,
    FILE_BYTES,
    OUTPUT_BYTES,
    PASSES,
    PROGRAM_GONE,
    Program,
    Report,
    Settings,
    Status,
)
from .watch import Watch, empty_folder

_FAILURES: dict[int, Status] = {
    EXIT_MEMORY: "memory",
    EXIT_UNREADABLE: "no_code",
    -signal.SIGPROF: "timeout",
    -signal.SIGXFSZ: "limit",
}


class Files(NamedTuple):
    """A cell's first descriptors. As files, they need no draining and obey the file size limit."""

    stdin: int
    stdout: int
    stderr: int
    task: int
    result: int


class Judge:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        syscalls = cell_filter(settings)
        self._program = Spawner(candidate.run, settings, syscalls)
        self._tests = Spawner(tester.run, settings, syscalls)
        self._timeout = self._longest = 0.0  # CPU seconds, of the job in hand

    def close(self) -> None:
        self._tests.close()
        self._program.close()

    def judge(self, checks: dict[str, Any], program: Program, stop_early: bool) -> Report:
        run = self._run_function_tests if checks["kind"] == "function" else self._run_cases
        self._timeout, self._longest = program["timeout"], 0.0
        task = checks["for_program"] | {"readings": program["readings"]}
        if checks["kind"] == "script":
            return self._run_script(task)
        statuses, detail = run(checks, task, stop_early)
        if program["fenced"]:
            statuses = ["error" if status == "no_code" else status for status in statuses]
        return Report(statuses=statuses, detail=detail, cpu_seconds=self._longest)

    def _run_script(self, task: dict[str, Any]) -> Report:
        with ExitStack() as cleanup:
            files = _files(cleanup, task)
            self._program.start(files, self._timeout)
            status = self._finish(self._program, self._watch(self._program)) or "correct"
            empty_folder(self._settings["scratch"])
            output = os.pread(files.stdout, OUTPUT_BYTES, 0).decode(errors="replace")
            detail = _last_line(files.stderr)
        return Report(statuses=[status], detail=detail, cpu_seconds=self._longest, output=output)

    def _run_cases(
        self, checks: dict[str, Any], task: dict[str, Any], stop_early: bool
    ) -> tuple[list[Status], str]:
        statuses: list[Status] = []
        for case in checks["tests"]:
            status, detail = self._run_case(checks, task, case)
            statuses.append(status)
            # One time-out ends the job, or a hundred cases would take a hundred times the limit.
            if status in ("timeout", "no_code") or (stop_early and status not in PASSES):
                break
        return statuses, detail

    def _run_case(
        self, checks: dict[str, Any], task: dict[str, Any], case: dict[str, Any]
    ) -> tuple[Status, str]:
        """In a cell of its own, which is given the input and never the output."""
        tolerance = self._settings["float_tolerance"]
        is_call = checks["kind"] == "call"
        if is_call:
            task = task | {"arguments": json.dumps(case["input"])}
        with ExitStack() as cleanup:
            files = _files(cleanup, task, "" if is_call else case["input"])
            self._program.start(files, self._timeout)
            status = self._finish(self._program, self._watch(self._program))
            empty_folder(self._settings["scratch"])
            if status is None and is_call:
                status = result_status(_read(files.result), case["output"], tolerance)
            elif status is None:
                right = same_output(_read(files.stdout), case["output"], tolerance)
                status = "correct" if right else "wrong"
            return status, _last_line(files.stderr)

    def _run_function_tests(
        self, checks: dict[str, Any], task: dict[str, Any], stop_early: bool
    ) -> tuple[list[Status], str]:
        with ExitStack() as cleanup:
            program = _files(cleanup, task)
            tests = _files(cleanup, checks | {"stop_early": stop_early})
            calls, replies = os.pipe(), os.pipe()
            self._program.start([*program, calls[0], replies[1]], self._timeout)
            self._tests.start([*tests, replies[0], calls[1]], self._timeout)
            for descriptor in (*calls, *replies):
                os.close(descriptor)
            statuses = self._follow_tests(tests.result, len(checks["tests"]))
            empty_folder(self._settings["scratch"])
            detail = _last_line(program.stderr) or _last_line(tests.stderr)
        return statuses, detail

    def _follow_tests(self, result: int, count: int) -> list[Status]:
        watch = self._watch(self._program, self._tests)
        failure = self._finish(self._tests, watch)
        recorded = _read(result).decode().split()
        if recorded[-1:] == [PROGRAM_GONE]:
            recorded.pop()
            failure = self._finish(self._program, watch) or "error"
        else:
            self._program.kill()
            if self._wait(self._program).cpu_seconds > self._timeout:
                return ["timeout"]
        statuses = cast(list[Status], recorded)
        if failure or not statuses:
            return [*statuses[: count - 1], failure or "error"]
        return statuses

    def _watch(self, *spawners: Spawner) -> Watch:
        return Watch(list(spawners), self._settings["scratch"], self._timeout)

    def _wait(self, spawner: Spawner) -> Ending:
        ending = spawner.wait()
        self._longest = max(self._longest, ending.cpu_seconds)
        return ending

    def _finish(self, spawner: Spawner, watch: Watch) -> Status | None:
        """How that spawner's cell failed; None if it ran to its end."""
        if broken := watch.until_end(spawner):
            spawner.kill()
            self._wait(spawner)
            return broken
        return self._failure(self._wait(spawner))

    def _failure(self, ending: Ending) -> Status | None:
        if ending.cpu_seconds > self._timeout:
            return "timeout"
        if ending.code == -signal.SIGKILL and self._settings["seccomp"]:  # It cannot kill itself.
            raise SandboxFault("a program was killed from outside; is the machine out of memory?")
        return _FAILURES.get(ending.code, "error") if ending.code else None


def _files(cleanup: ExitStack, task: dict[str, Any], stdin: str = "") -> Files:
    contents = (stdin, "", "", json.dumps(task), "")
    return Files(*(_file(cleanup, content.encode(errors="replace")) for content in contents))


def _file(cleanup: ExitStack, content: bytes) -> int:
    """A file with no name, which only those who are handed it can reach."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("cell")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor


def _read(descriptor: int) -> bytes:
    return os.pread(descriptor, min(os.fstat(descriptor).st_size, FILE_BYTES), 0)


def _last_line(descriptor: int) -> str:
    tail = os.pread(descriptor, 4096, max(0, os.fstat(descriptor).st_size - 4096))
    line = tail.decode(errors="replace").strip().rpartition("\n")[2]
    return "".join(filter(str.isprintable, line))[:200]
