"""What every command that runs a flow needs around it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.services.faults import writing_fault
from rlvr.stages.artifacts.folders import pin_root
from rlvr.stages.errors import UserError

if TYPE_CHECKING:
    from rlvr.flows.run.context import Run


def writable_workspace() -> Path:
    """The current folder, which from now on has to stay where it is."""
    from rlvr.flows.run.spec import real_workspace

    root = Path.cwd()
    if (root / "params.yaml").exists() and (fault := writing_fault(root)):
        raise UserError(fault)
    pin_root(real_workspace(root))
    return root


@contextmanager
def running(meanwhile: Callable[["Run"], object] | None = None) -> Iterator["Run"]:
    """The workspace in the current folder, checked before a server is started for it.

    `meanwhile` is work that needs no server, and is done while that starts.
    """
    from rlvr.flows.run.context import opened
    from rlvr.flows.services.prefect_server import prefect_client, prefect_server

    root = writable_workspace()
    with opened(root) as run, prefect_server(run.workspace.state):
        if meanwhile:
            meanwhile(run)
        with prefect_client():
            yield run
