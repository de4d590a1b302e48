"""The grader's end of one sandbox server."""

import json
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, cast

from rlvr.stages.params.sandbox import SandboxParams
from rlvr.stages.verify.code.jobs import Job
from rlvr.stages.verify.code.launchers import plan_launch, refusal
from rlvr.stages.verify.code.sandbox.spawner import SandboxFault
from rlvr.stages.verify.code.sandbox.terms import Report
from rlvr.stages.verify.code.self_test import find_breaches

_START_SECONDS = 300  # An engine may have to pull its image.
_STOP_SECONDS = 10


class Connection:
    """Starts a server, which runs one job at a time. Call `prove` before trusting it."""

    def __init__(self, launcher: str, params: SandboxParams) -> None:
        self._launcher = launcher
        on_host = launcher in ("landlock", "unconfined")
        self._scratch = tempfile.mkdtemp(prefix="rlvr-code-") if on_host else None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._launch = plan_launch(launcher, params, self._scratch)
            self._process = subprocess.Popen(
                self._launch.command,
                env=self._launch.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,  # Out of reach of Ctrl-C, and the terminal out of its.
            )
        except BaseException:
            self._release()
            raise
        self._jobs = cast(IO[bytes], self._process.stdin)
        self._reports = cast(IO[bytes], self._process.stdout)

    def prove(self) -> None:
        try:
            breaches = find_breaches(
                lambda job: self.run(job, _START_SECONDS), self._launch.settings
            )
        except (SandboxFault, OSError) as fault:
            raise refusal(self._launcher, f"cannot start: {fault}") from fault
        if breaches:
            reason = f"failed its self-test: a program could {', '.join(breaches)}"
            raise refusal(self._launcher, reason)

    def run(self, job: Job, seconds: float | None = None) -> Report:
        """The server enforces the job's own limits, so by default this waits for it."""
        try:
            with suppress(BrokenPipeError):  # The log says why.
                self._jobs.write(job.line())
                self._jobs.flush()
            if seconds and not self._answers_within(seconds):
                raise SandboxFault(f"it gave no answer in {seconds} s")
            return cast(Report, json.loads(self._reports.readline()))
        except ValueError as error:  # No report, or `close` was called from another thread.
            raise SandboxFault(self._logged_error()) from error

    def close_input(self) -> None:
        """The server then ends its cells and itself."""
        with suppress(OSError):
            self._jobs.close()

    def close(self) -> None:
        self.close_input()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._reports.close()
        self._release()

    def _answers_within(self, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._reports, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _logged_error(self) -> str:
        """The last lines of the log that are not the frames of a traceback."""
        with suppress(ValueError):
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").splitlines()
            said = [line for line in lines if line[:1].strip() and "Traceback" not in line]
            if said:
                return "; ".join(list(dict.fromkeys(said))[-3:])[:600]
        return "its process has ended"

    def _release(self) -> None:
        self._log.close()
        if self._scratch:  # The server removes it too, for when this process has been killed.
            shutil.rmtree(self._scratch, ignore_errors=True)
