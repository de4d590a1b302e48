"""What every command that runs a flow needs around it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.services.faults import writing_fault
from rlvr.flows.services.lifetime import dvc_above
from rlvr.stages.artifacts.folders import pin_root
from rlvr.stages.errors import UserError

if TYPE_CHECKING:
    from rlvr.flows.run.resources import Run
    from rlvr.flows.run.spec import Spec


def writable_workspace() -> Path:
    """The current folder, which from now on has to stay where it is."""
    from rlvr.flows.run.spec import real_workspace

    root = Path.cwd()
    if (root / "params.yaml").exists() and (fault := writing_fault(root)):
        raise UserError(fault)
    pin_root(real_workspace(root))
    return root


def present_spec() -> "Spec":
    """Of the current folder. All stages of one DVC command get the same."""
    from rlvr.flows.run.spec import Spec, shared_spec

    root, dvc = writable_workspace(), dvc_above()
    spec = shared_spec(root, f"{dvc.pid} {dvc.create_time()}") if dvc else Spec(root)
    if "DVC_STAGE" in os.environ:
        spec.write_stamps()
    return spec


@contextmanager
def running(meanwhile: Callable[["Run"], object] | None = None) -> Iterator["Run"]:
    """The workspace in the current folder, checked before a server is started for it.

    `meanwhile` is work that needs no server, and is done while that starts.
    """
    from rlvr.flows.run.resources import Run
    from rlvr.flows.services.prefect_server import prefect_client, prefect_server

    with Run(present_spec()) as run, prefect_server(run.spec.state):
        if meanwhile:
            meanwhile(run)
        with prefect_client():
            yield run
        run.spec.disown_edits(os.environ.get("DVC_STAGE", "").removesuffix("_base"))
