"""The command lines that start the same sandbox server in different kinds of isolation."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from rlvr.stages.errors import UserError
from rlvr.stages.params.sandbox import SandboxParams
from rlvr.stages.verify.code.sandbox.confine import has_landlock
from rlvr.stages.verify.code.sandbox.readable import hidden_paths, readable_paths
from rlvr.stages.verify.code.sandbox.terms import FILE_BYTES, MAX_THREADS, Settings

_PACKAGE = Path(__file__).resolve().parent / "sandbox"
_FLAGS = ("-S", "-P", "-B", "-X", "utf8", "-W", "ignore")
# One malloc arena, because each further one takes 64 MB of a program's address space.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "1", "TZ": "UTC", "LC_ALL": "C"}
_INNER_SCRATCH = "/rlvr-scratch"

_OTHERWISE = (
    "Or set verify.sandbox.launcher to another of landlock, bubblewrap, docker and podman; "
    "unconfined runs model-written code with all of your rights."
)
_REMEDIES = {
    "landlock": "It needs Linux 5.13 or later with Landlock enabled, and libseccomp.",
    "bubblewrap": "It needs the bubblewrap package, libseccomp and unprivileged user namespaces.",
    "docker": "Check that `docker run` works with verify.sandbox.image (Python and libseccomp).",
    "podman": "Check that `podman run` works with verify.sandbox.image (Python and libseccomp).",
}


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]
    settings: Settings


def refusal(launcher: str, reason: str) -> UserError:
    remedy = f" {_REMEDIES[launcher]} {_OTHERWISE}" if launcher in _REMEDIES else ""
    return UserError(f"The {launcher} sandbox for code {reason.rstrip('.')}.{remedy}")


def choose_launcher(wanted: str) -> str:
    if wanted == "landlock" and not has_landlock():
        raise refusal(wanted, "cannot start: this system has no Landlock")
    if wanted != "auto":
        return wanted
    if has_landlock():
        return "landlock"
    if shutil.which("bwrap"):
        return "bubblewrap"
    raise UserError(
        "Code problems need a sandbox, and this system has neither Landlock nor bubblewrap. "
        "On Linux, install the bubblewrap package. Elsewhere, set verify.sandbox.launcher to "
        "docker or podman; unconfined runs model-written code with all of your rights."
    )


def plan_launch(launcher: str, params: SandboxParams, scratch: str | None) -> Launch:
    """`scratch` is an empty private folder, or None if the launcher mounts its own."""
    names = ("pyseccomp", "landlockpy", "numpy")
    found = {name: spec.origin for name in names if (spec := find_spec(name)) and spec.origin}
    settings = Settings(
        modules=found | {"rlvr_sandbox": str(_PACKAGE / "__init__.py")},
        scratch=scratch or _INNER_SCRATCH,
        landlock=launcher not in ("bubblewrap", "unconfined"),
        seccomp=launcher != "unconfined",
        memory_bytes=params.memory_mb * 2**20,
        float_tolerance=params.float_tolerance,
    )
    if launcher in ("docker", "podman"):
        return _container(launcher, params, settings)
    # The interpreter itself, not a virtual environment's link to it or copy of it.
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    command = [str(python), *_FLAGS, str(_PACKAGE / "boot.py"), json.dumps(settings)]
    if launcher == "bubblewrap":
        command = [*_bubblewrap(python, settings), *command]
    # Some interpreters cannot start without it. A spawner drops it with the rest.
    loader = {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}
    return Launch(command, _ENVIRONMENT | loader, settings)


def _bubblewrap(python: Path, settings: Settings) -> list[str]:
    # No --die-with-parent: it follows the starting thread. The server ends when its input closes.
    command = [_find("bwrap", "bubblewrap"), "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    tools = [python, Path("/bin"), Path("/sbin")]  # ctypes finds libseccomp through ldconfig.
    for path in [*readable_paths([]), *tools]:
        command += ["--ro-bind-try", str(path), str(path)]
    for path in hidden_paths():
        command += ["--tmpfs", str(path)]
    for path in readable_paths(settings["modules"].values()):
        if str(path) not in command:
            command += ["--ro-bind", str(path), str(path)]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", _INNER_SCRATCH, "--chdir", "/"]
    for path in [*hidden_paths(), Path("/proc"), Path("/dev"), Path("/")]:
        command += ["--remount-ro", str(path)]
    return command


def _container(engine: str, params: SandboxParams, settings: Settings) -> Launch:
    command = [_find(engine, engine), "run", "--rm", "--interactive", "--log-driver=none"]
    command += ["--network=none", "--ipc=none", "--read-only", "--user=65534:65534"]
    command += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--ulimit=msgqueue=0"]
    command += [f"--pids-limit={4 * MAX_THREADS}", f"--memory={3 * params.memory_mb + 512}m"]
    command += [f"--tmpfs={_INNER_SCRATCH}:mode=1777,size={2 * FILE_BYTES}"]
    command += ["--read-only-tmpfs=false"] if engine == "podman" else []
    command += [f"--env={key}={value}" for key, value in _ENVIRONMENT.items()]
    # The host's numpy may be built for another system. These three are pure Python.
    files = {name: Path(file) for name, file in settings["modules"].items() if name != "numpy"}
    modules = {}
    for name, file in files.items():
        modules[name] = f"/rlvr/{name}/{file.name}"
        if file.name == "__init__.py":
            command.append(f"--volume={file.parent}:/rlvr/{name}:ro")
        else:
            command.append(f"--volume={file}:{modules[name]}:ro")
    settings["modules"] = modules
    command += ["--entrypoint=python3", params.image, *_FLAGS, "/rlvr/rlvr_sandbox/boot.py"]
    return Launch([*command, json.dumps(settings)], dict(os.environ), settings)


def _find(program: str, launcher: str) -> str:
    if path := shutil.which(program):
        return path
    raise refusal(launcher, f"cannot start: `{program}` is not on PATH")
