"""One Prefect server for a whole command, unless PREFECT_API_URL or `rlvr serve` has one.

Prefect's own temporary server gives up on a slow first start, and outlives a killed parent.
"""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlvr.flows.services.faults import writing_fault
from rlvr.flows.services.lifetime import dvc_above
from rlvr.flows.tracking.addresses import (
    dvc_record,
    serve_record,
    users_lock,
)
from rlvr.flows.tracking.in_progress import live_record, read_live
from rlvr.stages.artifacts.folders import make_folder
from rlvr.stages.errors import UserError

START_SECONDS = 600
OWN_SERVER = "RLVR_PREFECT_LOG"
"""Set beside PREFECT_API_URL for a server that rlvr started: the file it logs to."""


@contextmanager
def prefect_server(state: Path, public: socket.socket | None = None) -> Iterator[None]:
    """Set PREFECT_API_URL, here and for child processes. The server starts in the background.

    With a `public` socket it is the whole of Prefect: a scheduler too, and the UI on that socket.
    """
    make_folder(state)
    make_folder(Path(os.environ.setdefault("PREFECT_HOME", str(state / "prefect"))))
    named = os.environ.get("PREFECT_API_URL")
    with ExitStack() as stack:
        if not public and (not named or OWN_SERVER in os.environ):
            stack.enter_context(users_lock(state))
        if not named:
            server = _shared(state) or stack.enter_context(_own(state, public))
            for name, key in {"PREFECT_API_URL": "api", OWN_SERVER: "log"}.items():
                os.environ[name] = server[key]
                stack.callback(os.environ.pop, name)
        yield


@contextmanager
def prefect_client() -> Iterator[None]:
    """Wait for the server, run flows against it, and deliver their last logs and events."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import PREFECT_API_URL, PREFECT_FLOWS_HEARTBEAT_FREQUENCY
    from prefect.settings import temporary_settings as settings

    url = os.environ["PREFECT_API_URL"]
    # Or Prefect prints each batch of logs that a full disk refuses, and leaves the line unended.
    logging.raiseExceptions = bool(os.environ.get("RLVR_TRACEBACK"))
    # Every flow would wait up to a second for its heartbeat thread to end.
    with settings({PREFECT_API_URL: url, PREFECT_FLOWS_HEARTBEAT_FREQUENCY: None}):
        _wait_for(url)
        try:
            yield
        finally:
            APILogHandler().flush()
            EventsWorker.drain_all(timeout=5)


def _shared(state: Path) -> dict[str, str] | None:
    """The server of `rlvr serve`; or in a stage that of its DVC, which the first stage starts."""
    served = read_live(serve_record(state))
    # On a cluster, its loopback may be that of the login node.
    if "api" in served and served.get("host") in (None, socket.gethostname()):
        return served
    if not (dvc := dvc_above()):
        return None
    return read_live(dvc_record(state, dvc.pid)) or _start(state, dvc=dvc.pid)[1]


@contextmanager
def _own(state: Path, public: socket.socket | None) -> Iterator[dict[str, str]]:
    server, addresses = _start(state, public)
    if public:
        public.close()
    try:
        yield addresses
    finally:
        assert server.stdin
        if public:
            server.stdin.close()
        else:
            server.communicate(b".")


def _start(
    state: Path, public: socket.socket | None = None, dvc: int | None = None
) -> tuple[subprocess.Popen[bytes], dict[str, str]]:
    """A server that ends with this process, or with that `dvc`; and its addresses."""
    log = Path(os.environ["PREFECT_HOME"], "serve.log" if public else "server.log")
    with ExitStack() as stack:
        # Bound here, so the address is known at once and no one else can take it.
        private = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {"api": f"http://127.0.0.1:{private.getsockname()[1]}/api", "log": str(log)}
        sockets = [each.fileno() for each in (private, public) if each]
        locks = []
        if dvc:
            locks.append(stack.enter_context(live_record(dvc_record(state, dvc), addresses)))
        arguments = map(str, [state, dvc or "-", *sockets])
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "rlvr.flows.services.prefect_process", *arguments],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            pass_fds=[*sockets, *locks],
            start_new_session=True,  # Ctrl-C must not take it before the flow's last state is in
        )
    return server, addresses


def _wait_for(url: str) -> None:
    import httpx
    from prefect.client.orchestration import get_client

    if log := os.environ.get(OWN_SERVER):
        try:
            httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            cause = writing_fault(Path(log).parent) or f"See {log} ({error})."
            raise UserError(f"Prefect's server did not start. {cause}") from error
        return
    with get_client(sync_client=True) as client:
        if failure := client.api_healthcheck():
            raise UserError(
                f"No Prefect server answers at {url} ({failure}). Start it, or unset "
                "PREFECT_API_URL."
            )
