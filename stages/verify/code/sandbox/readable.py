"""The files that a program may read: Python, the named modules and shared libraries."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


def readable_paths(module_files: Iterable[str]) -> list[Path]:
    """Files and whole folders. Those in `hidden_paths` are to be left out of them."""
    paths = [*map(Path, _SYSTEM), _standard_library()]
    # Where conda keeps zlib, BLAS and so on.
    paths += Path(sys.base_prefix, "lib").resolve().glob("*.so*")
    for file in map(Path, module_files):
        if file.name == "__init__.py":
            paths += [file.parent, file.parent.with_suffix(".libs")]
        else:
            paths.append(file)
    return [path for path in paths if path.exists()]


def hidden_paths() -> list[Path]:
    """Installed packages hold the user's own code, and some hold a benchmark's solutions."""
    packages = _standard_library() / "site-packages"
    return [packages] if packages.is_dir() else []


def _standard_library() -> Path:
    return Path(os.__file__).parent.resolve()
