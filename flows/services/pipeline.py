"""Running DVC on a workspace."""

import contextlib
import os
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from rlvr.flows.run.scaffold import ensure_repository
from rlvr.flows.services.dvc_guard import guarded
from rlvr.flows.services.prefect_server import prefect_client, prefect_server
from rlvr.flows.tracking.in_progress import abandoned
from rlvr.flows.tracking.prefect_artifacts import Artifact, leading_runs, with_link
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.folders import make_folder
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import load_params, read_yaml


def reproduce(root: Path, arguments: Sequence[str] = ()) -> int:
    """`dvc repro` with one Prefect server for all stages. Returns DVC's exit status."""
    load_params(root / "params.yaml")
    ensure_repository(root)
    _set_aside_damaged_lock(root / "dvc.lock")
    with prefect_server(root / ".rlvr"):
        before = _lock(root)
        status = dvc(root, "repro", *arguments)
        is_whole = not status and set(arguments) <= {"evaluate", "report"}
        if is_whole and (leading_runs() or _lock(root) != before):
            _conclude(root)
        return status


def show_result(evaluations: Path, mlflow_url: str | None) -> None:
    """On the page of the pipeline run in Prefect, if this command works for one."""
    from rlvr.flows.tracking.summary import result_summary

    artifact = Artifact("pipeline")
    artifact.show(lambda: with_link(result_summary(evaluations), mlflow_url), "Held-out accuracy")


def dvc(root: Path, *arguments: str, hide: bytes = b"") -> int:
    """Run the DVC of this environment, so that its stages find this `rlvr`.

    Lines of its error stream that contain `hide` are left out.
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    errors = subprocess.PIPE if hide else None
    with (
        subprocess.Popen(command, cwd=root, env=os.environ | {"PATH": path}, stderr=errors) as dvc,
        guarded(dvc.pid),
    ):
        for line in dvc.stderr or ():
            if hide not in line:
                sys.stderr.buffer.write(line)
                sys.stderr.buffer.flush()
        status = dvc.wait()
    if abandoned(root / ".rlvr"):
        _close_killed_stage(root / ".rlvr")
    return status


def _close_killed_stage(state: Path) -> None:
    from rlvr.flows.services.flow_runs import close_abandoned

    with contextlib.suppress(UserError), prefect_server(state), prefect_client():
        close_abandoned(state)


def _conclude(root: Path) -> None:
    """DVC may have restored the result from its cache, and then no stage has told MLflow."""
    from rlvr.flows.run.experiment import record_published
    from rlvr.flows.run.spec import Spec

    with contextlib.suppress(UserError):  # params.yaml may have been edited meanwhile
        if tracker := record_published(Spec(root)):
            show_result(root / "artifacts" / "evaluation", tracker.url)


def _lock(root: Path) -> bytes:
    return (root / "dvc.lock").read_bytes() if (root / "dvc.lock").exists() else b""


def _set_aside_damaged_lock(lock: Path) -> None:
    """DVC does not write this file atomically, and refuses to work while it is broken."""
    if not lock.exists():
        return
    with contextlib.suppress(UserError):
        if read_yaml(lock).get("stages"):
            return
    kept = lock.parent / ".rlvr" / "dvc.lock.damaged"
    make_folder(kept.parent)
    lock.replace(kept)
    warn(
        f"dvc.lock was empty or damaged, and is now {kept}. Finished stages come back from DVC's "
        "cache and the journal."
    )
