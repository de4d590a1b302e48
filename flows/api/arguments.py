"""From what a caller passes to what params.yaml can hold, and the files that go with it."""

import json
import os
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from rlvr.flows.api.recording.module import recorded
from rlvr.stages.artifacts.fingerprint import bytes_digest
from rlvr.stages.errors import UserError

FUNCTIONS = "functions"
NAMED_FUNCTIONS = (".verify.rewards", ".verify.verifiers")
"""An entry of these is a mapping with `function`, and a function may stand for it."""


class Arguments:
    def __init__(self, root: Path, scratch: Path | None = None) -> None:
        """Paths in settings are relative to `root`. Files go there too, or else to `scratch`."""
        self._root, self._store = root, scratch or root
        self.files: dict[str, str] = {}
        """What has to be written before the settings can be used, by absolute path."""

    def settings(self, settings: Mapping[str, Any] | None) -> dict[str, Any]:
        if not isinstance(settings, Mapping | None):
            raise UserError(
                f"The settings are a {type(settings).__name__}. Give a dict, such as "
                "{'algorithm': 'dapo'}."
            )
        plain: dict[str, Any] = self._plain(settings or {}, "")
        return plain

    def sources(self, given: object) -> list[str]:
        """Each as a command line has it."""
        plain = self._plain(given, "the source")
        sources = plain if isinstance(plain, list) else [plain]
        if not (sources and all(each and isinstance(each, str | dict) for each in sources)):
            raise UserError("A source is a path, a mapping with `path` or a function. Give one.")
        return [s if isinstance(s, str) else json.dumps(s, ensure_ascii=False) for s in sources]

    def keep(self, name: str, text: str) -> str:
        """Returns how settings name that file."""
        self.files[str(self._store / name)] = text
        return self._named(self._store / name)

    def _plain(self, value: Any, key: str) -> Any:
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            value = value.tolist()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, os.PathLike):
            return self._named(Path(value).expanduser().resolve())
        if isinstance(value, Mapping):
            return {name: self._plain(each, _within(key, name)) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(each, key) for each in value]
        if not callable(value):
            raise UserError(
                f"{key} holds a {type(value).__name__}, which params.yaml cannot. Give text, a "
                "number, a path or a function, or a list or dict of those."
            )
        reference = self._recorded(value, key)
        is_entry = f".{key}".rpartition(".")[0].endswith(NAMED_FUNCTIONS)
        return {"function": reference} if is_entry else reference

    def _recorded(self, function: object, key: str) -> str:
        """Named by its content, so that an edit leaves alone the file that an older run names."""
        try:
            name, text = recorded(function, with_hints=key.endswith("rollout.tools"))
        except UserError as error:
            raise UserError(f"{key} cannot be recorded by its source: {error}") from None
        file = f"{FUNCTIONS}/{name}_{bytes_digest(text.encode())[:8]}.py"
        return f"{self.keep(file, text)}:{name}"

    def _named(self, path: Path) -> str:
        """Relative within the workspace, which can then be moved."""
        if not path.is_relative_to(self._root):
            return str(path)
        return path.relative_to(self._root).as_posix()


def rows_as_json(rows: Any) -> str:
    """A line for each."""
    if hasattr(rows, "to_pylist"):
        rows = rows.to_pylist()
    elif hasattr(rows, "iterrows"):
        rows = rows.to_dict("records")
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise UserError(f"The rows are a {type(rows).__name__}. Give a list with a dict for each.")
    return "".join(_line(row, number) for number, row in enumerate(rows, start=1))


def _line(row: object, number: int) -> str:
    # The reader passes over a blank row, and the results would then be out of step.
    if not isinstance(row, Mapping) or all(_is_blank(cell) for cell in row.values()):
        raise UserError(f"Row {number} is not a dict with a problem and a `response`.")
    try:
        return json.dumps(dict(row), default=_cell) + "\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"Row {number} is not plain data: {error}.") from None


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def _cell(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _within(key: str, name: object) -> str:
    if not isinstance(name, str):
        raise UserError(f"{key or 'The settings'}: the key {name!r} is not text.")
    return f"{key}.{name}" if key else name
