"""A Prefect server for as long as a command runs, unless PREFECT_API_URL or `rlvr serve` has one.

Prefect's own temporary server gives up on a slow first start, and outlives a killed parent.
"""

import asyncio
import fcntl
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.collector import collect_less
from rlvr.flows.serving import live_addresses
from rlvr.stages.errors import UserError

if TYPE_CHECKING:
    import uvicorn

START_SECONDS = 600
OWN_SERVER = "RLVR_PREFECT_LOG"
"""Set beside PREFECT_API_URL for a server that rlvr started: the file it logs to."""


@contextmanager
def prefect_server(state: Path, public: socket.socket | None = None) -> Iterator[None]:
    """Set PREFECT_API_URL, here and for child processes. The server starts in the background.

    With a `public` socket it is the whole of Prefect: a scheduler too, and the UI on that socket.
    """
    os.environ.setdefault("PREFECT_HOME", str(state / "prefect"))
    home = Path(os.environ["PREFECT_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not os.environ.get("PREFECT_API_URL"):
            if not public:
                stack.enter_context(using_server(state))
            served = live_addresses(state)
            if "api" in served:
                url, log = served["api"], Path(served["log"])
            else:
                log = home / ("serve.log" if public else "server.log")
                url = stack.enter_context(_started(state, log, public))
            for name, value in {"PREFECT_API_URL": url, OWN_SERVER: str(log)}.items():
                os.environ[name] = value
                stack.callback(os.environ.pop, name)
        yield


@contextmanager
def using_server(state: Path) -> Iterator[None]:
    """A server of `rlvr serve` outlasts every holder of this lock, so stopping it stops no run."""
    state.mkdir(parents=True, exist_ok=True)
    with _users_lock(state).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def prefect_client() -> Iterator[None]:
    """Wait for the server, run flows against it, and deliver their last logs and events."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, PREFECT_FLOWS_HEARTBEAT_FREQUENCY
    from prefect.settings import temporary_settings as settings

    url = os.environ["PREFECT_API_URL"]
    _wait_for(url)
    # Every flow would wait up to a second for its heartbeat thread to end.
    with settings({PREFECT_API_URL: url, PREFECT_FLOWS_HEARTBEAT_FREQUENCY: None}):
        try:
            yield
        finally:
            APILogWorker.drain_all(timeout=5)
            EventsWorker.drain_all(timeout=5)


def _users_lock(state: Path) -> Path:
    return state / "prefect-users.lock"


@contextmanager
def _started(state: Path, log: Path, public: socket.socket | None) -> Iterator[str]:
    # The socket is bound here, so the address is known at once and no one else can take it.
    with socket.create_server(("127.0.0.1", 0)) as private, log.open("w") as output:
        descriptors = [each.fileno() for each in (private, public) if each]
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(state), *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C must not take it before the flow's last state is in
        )
        url = f"http://127.0.0.1:{private.getsockname()[1]}/api"
    if public:
        public.close()
    try:
        yield url
    finally:
        assert server.stdin
        server.stdin.close()
        if not public:
            server.wait()


def _wait_for(url: str) -> None:
    if log := os.environ.get(OWN_SERVER):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"{url}/health", timeout=START_SECONDS).close()
        except OSError as error:
            raise UserError(f"Prefect's server did not start ({error}). See {log}.") from error
        return
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
        if failure := client.api_healthcheck():
            raise UserError(
                f"No Prefect server answers at {url} ({failure}). Start it, or unset "
                "PREFECT_API_URL."
            )


class _Server:
    """The child process. Runs talk to the first socket; a second is `rlvr serve`'s public one."""

    def __init__(self, state: Path, descriptors: list[int]) -> None:
        self._state = state
        self._sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        self._is_public = len(descriptors) > 1
        self._uvicorn: uvicorn.Server | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._exit_with_parent, args=[loop], daemon=True).start()
        home = Path(os.environ["PREFECT_HOME"])
        defaults = {
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",  # or any web page could start a run
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_UI_API_URL": "/api",  # right under any host name, and through a tunnel
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
        }
        os.environ.update(defaults | dict(os.environ))
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "ERROR"  # here it is the log file
        import uvicorn
        from prefect.server.api.server import create_app
        from prefect.server.database import provide_database_interface

        from rlvr.flows.busy_database import RetryWhileBusy

        with (home / "migration.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two servers that create one database race
            await provide_database_interface().create_db()
        app = RetryWhileBusy(create_app(ephemeral=not self._is_public, final=True))
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
        await self._uvicorn.serve(self._sockets)

    def _exit_with_parent(self, loop: asyncio.AbstractEventLoop) -> None:
        """The pipe closes however the parent ends. What was acknowledged is in SQLite."""
        try:
            os.read(sys.stdin.fileno(), 1)
            if self._is_public:
                loop.call_soon_threadsafe(self._close_public_socket)
                with _users_lock(self._state).open("w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
        finally:
            os._exit(0)

    def _close_public_socket(self) -> None:
        if self._uvicorn and self._uvicorn.started:
            self._uvicorn.servers[1].close()
        else:
            asyncio.get_running_loop().call_later(0.2, self._close_public_socket)


if __name__ == "__main__":
    collect_less()
    asyncio.run(_Server(Path(sys.argv[1]), [int(word) for word in sys.argv[2:]]).run())
