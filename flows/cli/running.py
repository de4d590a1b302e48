"""What every command that runs a flow needs around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlvr.flows.context import Run


@contextmanager
def running() -> Iterator["Run"]:
    """The workspace in the current folder, checked before a server is started for it."""
    from rlvr.flows.context import opened
    from rlvr.flows.prefect_server import prefect_client, prefect_server

    with opened(Path.cwd()) as run, prefect_server(run.workspace.state), prefect_client():
        yield run
