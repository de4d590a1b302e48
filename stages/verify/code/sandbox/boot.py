"""The script that a launcher starts, with the settings as JSON in its one argument."""

import importlib
import json
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path


class NamedModules:
    """Finds a few modules by file, so that the rest of site-packages can stay unreadable."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


if __name__ == "__main__":
    settings = json.loads(sys.argv.pop())
    # In a container, numpy is the image's own, if it has one.
    numpy = Path(os.__file__).with_name("site-packages") / "numpy" / "__init__.py"
    if numpy.exists():
        settings["modules"].setdefault("numpy", str(numpy))
    sys.meta_path.append(NamedModules(settings["modules"]))
    importlib.import_module("rlvr_sandbox.server").serve(settings)
