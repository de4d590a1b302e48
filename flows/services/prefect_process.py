"""The process that is rlvr's own Prefect server: `STATE OWNER SOCKET [PUBLIC_SOCKET]`.

OWNER is the id of the process that it ends with, or `-` for whoever holds its standard input.
"""

import asyncio
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from filelock import FileLock

from rlvr.flows.services.gc_tuning import collect_less
from rlvr.flows.services.lifetime import GRACE_SECONDS, await_end
from rlvr.flows.tracking.addresses import dvc_record, users_lock

if TYPE_CHECKING:
    import uvicorn


class Server:
    """Runs talk to the first socket; a second is `rlvr serve`'s public one."""

    def __init__(self, state: Path, owner: str, descriptors: list[int]) -> None:
        self._state, self._owner = state, owner
        self._sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        self._is_public = len(descriptors) > 1
        self._uvicorn: uvicorn.Server | None = None
        self._migrating = threading.Lock()

    async def run(self) -> None:
        if not self._is_public:  # a public one lives long, and must be able to leave a busy core
            _stay_on_one_core()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._exit_with_owner, args=[loop], daemon=True).start()
        home = Path(os.environ["PREFECT_HOME"])
        defaults = {
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_API_DATABASE_MIGRATE_ON_START": "false",  # done below, under a lock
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
        from sqlalchemy import Engine, event

        # Two servers that create one database race.
        with FileLock(home / "migration.lock", fallback_to_soft=False), self._migrating:
            await provide_database_interface().create_db()
        event.listen(Engine, "before_cursor_execute", begin_immediately, retval=True, named=True)
        app = create_app(ephemeral=not self._is_public, final=True)
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
        await self._uvicorn.serve(self._sockets)

    def _exit_with_owner(self, loop: asyncio.AbstractEventLoop) -> None:
        """There is nothing to shut down: what was acknowledged is in SQLite."""
        try:
            dismissed = self._await_owner()
            if self._is_public:
                loop.call_soon_threadsafe(self._close_public_socket)
            else:
                threading.Timer(GRACE_SECONDS, self._exit).start()
            if not dismissed:  # a flow that is being stopped still has its last state to send
                with users_lock(self._state, exclusive=True):
                    pass
        finally:
            self._exit()

    def _exit(self) -> None:
        with self._migrating:  # or the next server would find half a database
            os._exit(0)

    def _await_owner(self) -> bool:
        """Whether it said that no flow is left. Its pipe closes however it ends."""
        if self._owner == "-":
            return bool(os.read(sys.stdin.fileno(), 1))
        with suppress(psutil.NoSuchProcess):
            await_end(psutil.Process(int(self._owner)))
        dvc_record(self._state, int(self._owner)).unlink(missing_ok=True)
        return False

    def _close_public_socket(self) -> None:
        if self._uvicorn and self._uvicorn.started:
            self._uvicorn.servers[1].close()
        else:
            asyncio.get_running_loop().call_later(0.2, self._close_public_socket)


def begin_immediately(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
    """Makes each of Prefect's SQLite transactions wait for the write lock at its start.

    SQLite refuses a deferred one that reads and then writes if another wrote in between. Prefect
    then answers 503: its Python client tries again two seconds later, and a script just fails.
    """
    return "BEGIN IMMEDIATE" if statement == "BEGIN DEFERRED" else statement, parameters


def _stay_on_one_core() -> None:
    """Every query goes to SQLite's thread and back, and waking another core is slow in a VM."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setaffinity(0, {psutil.Process().cpu_num()})


if __name__ == "__main__":
    collect_less()
    state, owner, *descriptors = sys.argv[1:]
    asyncio.run(Server(Path(state), owner, [int(word) for word in descriptors]).run())
