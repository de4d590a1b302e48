"""Functions that users name as `file.py:function`, run from the bytes read at the start."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import product
from pathlib import Path
from types import CodeType
from typing import Any

from rlvr.stages.artifacts.fingerprint import bytes_digest, digest
from rlvr.stages.errors import UserError


@dataclass(frozen=True)
class UserCode:
    root: Path
    """What references are relative to."""
    files: dict[str, str] = field(default_factory=dict)
    """What has been read, by absolute path, with a character for each byte."""
    is_snapshot: bool = False
    """`files` are all there is, whatever has come to the disk or left it since."""

    def sources(self, references: Iterable[str], *, nearby_only: bool = False) -> dict[Path, bytes]:
        """The named files and all that they import from the workspace, checked but not run.

        With `nearby_only`, an import is looked for only beside the file, or link, that has it.
        """
        waiting = [self._defining(reference, not nearby_only) for reference in references]
        folders = [] if nearby_only else [self.root.resolve(), *(file.parent for file in waiting)]
        found: dict[Path, bytes] = {}
        while waiting:
            file = waiting.pop()
            if file not in found:
                found[file] = self._source(file)
                for name, folder in product(_imports(file, found[file]), {file.parent, *folders}):
                    waiting += self._module_files(folder / name)
        return found

    def digest(self, references: Sequence[str], *, nearby_only: bool = False) -> str:
        for reference in references:
            path, name = self._defining(reference), reference.rpartition(":")[2]
            # Finds a misspelt name without running the file. A star import could bring any name.
            if not re.search(rf"\b{name}\b|import \*".encode(), self._source(path)):
                raise UserError(f"{reference}: {path.name} defines no {name}.")
        sources = self.sources(references, nearby_only=nearby_only)
        return digest(sorted(map(bytes_digest, sources.values())))

    def function(self, reference: str) -> Callable[..., Any]:
        """Run the file, as a script that may import its neighbours, and return the function."""
        path, name = self._defining(reference), reference.rpartition(":")[2]
        sources = {str(file): text.hex() for file, text in self.sources([reference]).items()}
        module = f"rlvr_user_{digest([str(path), sources])}"
        if module not in sys.modules:
            self._run(module, path)
        function: Callable[..., Any] | None = getattr(sys.modules[module], name, None)
        if not callable(function):
            raise UserError(f"{reference}: {path.name} defines no function {name}.")
        return function

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        """On `sys.meta_path`, this serves imports of the user's files from `files`."""
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin in self.files):
            return None
        spec.loader = _Loader(name, spec.origin, self._source(Path(spec.origin)))
        return spec

    def _run(self, name: str, path: Path) -> None:
        if self not in sys.meta_path:  # another run's, in this process, gives way with its modules
            for stale in [key for key, module in list(sys.modules.items()) if _is_users(module)]:
                del sys.modules[stale]
            sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, UserCode)]
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = spec_from_file_location(name, loader=_Loader(name, str(path), self._source(path)))
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"{path} cannot be imported: {cause}") from error

    def _defining(self, reference: str, follow_link: bool = True) -> Path:
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise UserError(
                f"{reference!r} does not name a function. Write it as file.py:function."
            )
        path = self.root.resolve() / Path(file).expanduser()
        path = path.resolve() if follow_link else path
        if str(path) not in self.files and not path.is_file():
            raise UserError(f"{reference}: there is no file {path}.")
        return path

    def _module_files(self, stem: Path) -> list[Path]:
        """A package counts whole."""
        module = stem.with_suffix(".py")
        if self.is_snapshot:
            return [
                file for file in map(Path, self.files) if file == module or stem in file.parents
            ]
        return [*stem.parent.glob(module.name), *stem.glob("**/*.py")]

    def _source(self, file: Path) -> bytes:
        if str(file) not in self.files:
            self.files[str(file)] = file.read_bytes().decode("latin-1")
        return self.files[str(file)].encode("latin-1")


class _Loader(SourceFileLoader):
    """The module keeps its real `__file__`, and so finds the data that lies beside it."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)


def any_loaded() -> bool:
    """Whether this process has run a user's file."""
    return any(isinstance(finder, UserCode) for finder in sys.meta_path)


def _is_users(module: object) -> bool:
    return isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Loader)


def _imports(file: Path, source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}
