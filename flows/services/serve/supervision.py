"""A deployment's run in charge of an `rlvr` command: its log, its stopping, and its ending."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

import coolname.data
from prefect import State
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Crashed, Failed

from rlvr.flows.services.flow_runs import STOPPED, UNFINISHED, below, close, leading
from rlvr.flows.tracking.addresses import users_lock
from rlvr.flows.tracking.prefect_artifacts import leading_runs
from rlvr.flows.tracking.terminal import say
from rlvr.stages.errors import UserError

WATCH_SECONDS = 2


def supervise(work: Callable[[Path], None]) -> State[Any] | None:
    """Do `work` in the workspace. Returns the run's last state, if it is not Completed."""
    run, root = _flow_run(), Path.cwd()
    earlier = _crashed(run.id)  # the run may be a retry
    try:
        with users_lock(root / ".rlvr"), leading(run, root / ".rlvr"), _watching(run.id):
            work(root)
    except UserError as error:
        say(f"error: {error}")
        if crashed := [each for each in below(run.id, ["CRASHED"]) if each.id not in earlier]:
            return Crashed(message=f"The process of {crashed[-1].name} was killed or terminated.")
        return Failed(message=str(error))
    return None


def rlvr(*arguments: str) -> None:
    """Its output becomes this run's log. Stopping the run stops it as Ctrl-C would."""
    # The runner's own variables would make every stage take itself for this flow run.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT__")}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "rlvr.flows.cli", *arguments],
        env=inherited | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,  # Ctrl-C reaches it once, through this process
    ) as process:
        assert process.stdout
        reason = "See its log."
        try:
            for line in filter(None, map(str.rstrip, process.stdout)):
                say(line)
                reason = line.removeprefix("error: ") if line.startswith("error: ") else reason
        except BaseException:
            _stop(process)
            raise
    if process.returncode:
        raise UserError(f"`rlvr {arguments[0]}` failed. {reason}")


def unless_named(name: str) -> str:
    """`name`, if the run has only the two random words that Prefect's server gave it."""
    given = _flow_run().name
    return name if is_random(given) else given


def is_random(name: str) -> bool:
    adjective, _, animal = name.partition("-")
    return adjective in _words("adj_any") and animal in _words("subj")


def _stop(process: "subprocess.Popen[str]") -> None:
    """A stage that is caught starting, or is too slow and gets killed, was cancelled too."""
    run = leading_runs()[-1]
    try:
        earlier = _crashed(run)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()
    stopped = [each for each in below(run, [*UNFINISHED, "CRASHED"]) if each.id not in earlier]
    close(stopped, Cancelled(message=STOPPED))


@contextmanager
def _watching(run: UUID) -> Iterator[None]:
    """The runner stops a run only if it sees Cancelling: not after Suspend, or Change state."""
    over = threading.Event()

    def watch() -> None:
        with get_client(sync_client=True) as client:
            while not over.wait(WATCH_SECONDS):
                with suppress(Exception):  # an outage is no reason to stop
                    state = client.read_flow_run(run).state
                    if state and not state.is_running() and not over.is_set():
                        over.set()
                        signal.pthread_kill(main, signal.SIGINT)

    main = threading.get_ident()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _crashed(run: UUID) -> set[UUID]:
    return {
        each.id for each in below(run, [*UNFINISHED, "CRASHED"]) if each.state_name == "Crashed"
    }


def _flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


@cache
def _words(kind: str) -> frozenset[str]:
    entry: Any = coolname.data.config[kind]
    return frozenset(entry.get("words", ())).union(*map(_words, entry.get("lists", ())))
