"""Functions that users name as `file.py:function`."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError

_MODULE_PREFIX = "rlvr_user_"


def function_file(reference: str, root: Path) -> Path:
    """The file that `reference` names, checked to exist but not run."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise UserError(f"{reference!r} does not name a function. Write it as file.py:function.")
    path = root / Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"{reference}: there is no file {path}.")
    return path


def load_function(reference: str, root: Path) -> Callable[..., Any]:
    """Run the file, as a script that may import its neighbours, and return the function."""
    path = function_file(reference, root).resolve()
    source = path.read_bytes()
    module_name = _MODULE_PREFIX + digest([str(path), source.hex()])
    if module_name not in sys.modules:
        _run_module(module_name, path, source)
    name = reference.rpartition(":")[2]
    function: Callable[..., Any] | None = getattr(sys.modules[module_name], name, None)
    if not callable(function):
        raise UserError(f"{reference}: {path.name} defines no function {name}.")
    return function


def any_loaded() -> bool:
    """Whether this process has run a user's file."""
    return any(name.startswith(_MODULE_PREFIX) for name in list(sys.modules))


def _run_module(name: str, path: Path, source: bytes) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # From source: cached bytecode misses an edit of equal length within the same second.
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UserError(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
