"""Running DVC on a workspace."""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from rlvr.flows.prefect_server import prefect_server
from rlvr.flows.scaffold import ensure_repository
from rlvr.flows.terminal import warn
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import load_params, read_yaml

STOP_SECONDS = 20
STARTING_CPU_SECONDS = 0.5


def reproduce(root: Path, arguments: Sequence[str] = ()) -> int:
    """`dvc repro` with one Prefect server for all stages. Returns DVC's exit status."""
    load_params(root / "params.yaml")
    ensure_repository(root)
    _set_aside_damaged_lock(root / "dvc.lock")
    with prefect_server(root / ".rlvr"):
        return dvc(root, "repro", *arguments)


def dvc(root: Path, *arguments: str, hide: bytes = b"") -> int:
    """Run the DVC of this environment, so that its stages find this `rlvr`.

    Lines of its error stream that contain `hide` are left out.
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    errors = subprocess.PIPE if hide else None
    with subprocess.Popen(
        command, cwd=root, env=os.environ | {"PATH": path}, stderr=errors
    ) as process:
        try:
            for line in process.stderr or ():
                if hide not in line:
                    sys.stderr.buffer.write(line)
                    sys.stderr.buffer.flush()
            return process.wait()
        except BaseException:  # inside a flow, Prefect raises a class of its own for SIGTERM
            _stop(process)
            raise


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Stop the stage, and let DVC end by itself: a signal can catch it rewriting dvc.lock."""
    family: set[psutil.Process] = set()
    told: set[int] = set()
    deadline = time.monotonic() + STOP_SECONDS
    # More than one look: DVC may be about to start a stage, and then ignores the interrupt.
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psutil.Error):
            family.update(psutil.Process(process.pid).children(recursive=True))
        for stage in filter(_is_stage, family):
            if stage.pid not in told:
                told.add(stage.pid)
                _interrupt(stage)
        if not told:
            told.add(process.pid)
            process.send_signal(signal.SIGINT)
        time.sleep(0.1)
    process.kill()
    for survivor in psutil.wait_procs(family, timeout=max(0, deadline - time.monotonic()))[1]:
        with contextlib.suppress(psutil.Error):
            survivor.kill()


def _interrupt(stage: psutil.Process) -> None:
    """A stage ignores a second SIGINT, but one that has no handler yet would print a traceback."""
    with contextlib.suppress(psutil.Error):
        starting = sum(stage.cpu_times()[:2]) < STARTING_CPU_SECONDS
        stage.send_signal(signal.SIGTERM if starting else signal.SIGINT)


def _is_stage(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(Path(word).name == "rlvr" for word in process.cmdline()[:2])
    return False


def _set_aside_damaged_lock(lock: Path) -> None:
    """DVC does not write this file atomically, and refuses to work while it is broken."""
    if not lock.exists():
        return
    with contextlib.suppress(UserError):
        if read_yaml(lock).get("stages"):
            return
    kept = lock.parent / ".rlvr" / "dvc.lock.damaged"
    kept.parent.mkdir(exist_ok=True)
    lock.replace(kept)
    warn(
        f"dvc.lock was empty or damaged, and is now {kept}. Finished stages come back from DVC's "
        "cache and the journal."
    )
