"""Grades responses to code problems in a pool of warm sandboxes."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.sandbox import SandboxParams
from rlvr.stages.verify.code.checks import encode_checks
from rlvr.stages.verify.code.connection import Connection
from rlvr.stages.verify.code.jobs import Job, extract_code, readings
from rlvr.stages.verify.code.launchers import choose_launcher
from rlvr.stages.verify.code.sandbox.spawner import SandboxFault
from rlvr.stages.verify.code.sandbox.terms import Report, Status
from rlvr.stages.verify.verdict import Verdict

REFERENCE_TIMES = 3
"""A program may take this many times as long as its problem's reference solution."""
LONGEST_TIMEOUTS = 6
"""No run, a reference's included, takes more than this many times `timeout`."""


class CodeGrader(AbstractContextManager["CodeGrader"]):
    """Safe to share between threads. One sandbox starts at once, the others when needed."""

    def __init__(self, params: SandboxParams, workers: int) -> None:
        self._params = params
        self._longest = LONGEST_TIMEOUTS * params.timeout
        self._launcher = choose_launcher(params.launcher)
        self._lock = threading.Lock()
        self._closed = False
        self._connections: set[Connection] = set()
        self._idle = [self._connect()]
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="rlvr-code")

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections, self._connections = self._connections, set()
        for connection in connections:
            connection.close_input()
        for connection in connections:
            connection.close()
        self._threads.shutdown(cancel_futures=True)

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Verdict]:
        """One verdict for each (problem, response), in order."""
        problems = {id(problem): problem for problem, _ in pairs}
        checks = {key: _encoded(problem) for key, problem in problems.items()}
        stop_early = not self._params.partial_credit
        codes, jobs = [], []
        for problem, response in pairs:
            code, fenced = extract_code(response, problem.checks.get("names", ()))
            sources = readings(problem.checks, code, fenced)
            codes.append(code)
            jobs.append(Job(checks[id(problem)], sources, fenced, stop_early, self._params.timeout))
        asked = [problem for problem, _ in pairs]
        reports = self._settle_loose(self._run_in_fair_time(jobs, asked), asked)
        return [
            self._verdict(report, len(problem.checks["tests"]), code)
            for (problem, _), code, report in zip(pairs, codes, reports, strict=True)
        ]

    def run_script(self, code: str, seed: int) -> Report:
        """With no input and no tests, for its `output`. `seed` is for its `random`."""
        checks = json.dumps({"kind": "script", "for_program": {"kind": "stdin", "seed": seed}})
        job = Job(checks, (code,), fenced=True, stop_early=True, timeout=self._params.timeout)
        return self._threads.submit(self._run, job).result()

    def check_problems(self, problems: Sequence[Problem]) -> list[str | None]:
        """Why each problem cannot be passed; None if a reference passes, or there is none."""
        return [reason for _, reason in self._threads.map(self._try_references, problems)]

    def _run_in_fair_time(self, jobs: list[Job], problems: list[Problem]) -> list[Report]:
        """Runs a job that timed out again if its problem's reference is slow here too.

        With a fixed limit, a slow problem could be passed on one machine and not on another.
        """
        reports = self._run_all(jobs)
        late = [index for index, report in enumerate(reports) if "timeout" in report["statuses"]]
        slow = {id(problems[index]): problems[index] for index in late}
        limits = dict(zip(slow, self._threads.map(self._time_allowed, slow.values()), strict=True))
        again = {
            index: replace(jobs[index], timeout=limit)
            for index in late
            if (limit := limits[id(problems[index])]) > jobs[index].timeout
        }
        for index, report in zip(again, self._run_all(list(again.values())), strict=True):
            reports[index] = report
        return reports

    def _time_allowed(self, problem: Problem) -> float:
        report, _ = self._try_references(problem)
        return min(REFERENCE_TIMES * report["cpu_seconds"], self._longest) if report else 0.0

    def _settle_loose(self, reports: list[Report], problems: list[Problem]) -> list[Report]:
        """A loose pass counts only on a problem whose reference has one too."""
        pairs = list(zip(problems, reports, strict=True))
        doubted = {id(problem): problem for problem, r in pairs if "loose" in r["statuses"]}
        references = self._threads.map(self._try_references, doubted.values())
        lenient = {
            key
            for key, (reference, _) in zip(doubted, references, strict=True)
            if reference and "loose" in reference["statuses"]
        }
        return [_settled(report, id(problem) in lenient) for problem, report in pairs]

    def _try_references(self, problem: Problem) -> tuple[Report | None, str | None]:
        """The report of the first reference that passes; or None, and why none does."""
        reason = None
        for solution in problem.checks.get("solutions", []):
            sources = readings(problem.checks, solution, fenced=True)
            report = self._run(
                Job(_encoded(problem), sources, fenced=True, stop_early=True, timeout=self._longest)
            )
            statuses = _settled(report, lenient=True)["statuses"]
            if _status(statuses, len(problem.checks["tests"])) == "correct":
                return report, None
            detail = f" ({report['detail']})" if report["detail"] else ""
            failure = f"{statuses[-1]} on test {len(statuses)}{detail}"
            reason = reason or f"no reference solution passes; the first gets {failure}"
        return None, reason

    def _verdict(self, report: Report, tests: int, code: str) -> Verdict:
        """Its status is `correct`, or how the first failing test failed."""
        status = _status(report["statuses"], tests)
        verdict = Verdict.of(status, None if status == "no_code" else code)
        share = report["statuses"].count("correct") / tests
        return replace(verdict, score=share) if self._params.partial_credit else verdict

    def _run_all(self, jobs: Sequence[Job]) -> list[Report]:
        distinct = list(dict.fromkeys(jobs))
        reports = dict(zip(distinct, self._threads.map(self._run, distinct), strict=True))
        return [reports[job] for job in jobs]

    def _run(self, job: Job) -> Report:
        if not job.readings:
            return Report(statuses=["no_code"], detail="", cpu_seconds=0.0)
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        try:
            return self._run_on(idle or self._connect(), job)
        except SandboxFault:
            pass  # Say, the kernel killed it for memory: a new one gets the job once more.
        try:
            return self._run_on(self._connect(), job)
        except SandboxFault as fault:
            raise UserError(
                f"The {self._launcher} sandbox for code broke twice on one program: {fault}. "
                "Nothing was scored. Free some memory or lower verify.sandbox.memory_mb, "
                "and run again."
            ) from fault

    def _run_on(self, connection: Connection, job: Job) -> Report:
        try:
            report = connection.run(job)
        except BaseException:
            self._drop(connection)
            raise
        with self._lock:
            self._idle.append(connection)
        return report

    def _connect(self) -> Connection:
        with self._lock:
            if self._closed:
                raise RuntimeError("the grader is closed")
            connection = Connection(self._launcher, self._params)
            self._connections.add(connection)
        try:
            connection.prove()
        except BaseException:
            self._drop(connection)
            raise
        return connection

    def _drop(self, connection: Connection) -> None:
        with self._lock:
            self._connections.discard(connection)
        connection.close()


def _encoded(problem: Problem) -> str:
    if not problem.checks.get("tests"):
        raise UserError(f"Code problem {problem.id} has no tests. Add some, or remove the row.")
    return encode_checks(problem.checks)


def _settled(report: Report, lenient: bool) -> Report:
    loose: Status = "correct" if lenient else "wrong"
    return {**report, "statuses": [loose if s == "loose" else s for s in report["statuses"]]}


def _status(statuses: list[Status], tests: int) -> Status:
    """Correct only when every one of the tests has reported a pass."""
    whole: Status = "correct" if len(statuses) == tests else "error"
    return next((status for status in statuses if status != "correct"), whole)
