"""Digests of what decides each stage's result but is neither a setting nor a DVC artifact.

DVC reads them from stamps.json as params, so a stage reruns when its code, its libraries or the
user's files change, wherever rlvr is installed.
"""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.atomic import DamagedError, read_json, write_text
from rlvr.stages.artifacts.fingerprint import digest, file_digest
from rlvr.stages.errors import UserError
from rlvr.stages.params.model import ModelParams
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.source import folder_digest, hub_revision, local_folder
from rlvr.stages.prepare.sources import source_identity
from rlvr.stages.rollout.engine import choose_engine, vllm_version
from rlvr.stages.user_code import function_file

Stamps = dict[str, dict[str, Any]]
PACKAGE = Path(__file__).parents[2]

_SAMPLING = ["stages/policy", "stages/rollout", "stages/worker"]
_ADVANTAGE = ["stages/advantage", "stages/params/presets.py"]
CODE = {
    "prepare": ["stages/prepare", "stages/policy/tokenizer.py", "stages/verify"],
    "rollout": _SAMPLING,
    "verify": ["stages/verify"],
    "advantage": _ADVANTAGE,
    "train": [*_SAMPLING, "stages/verify", *_ADVANTAGE, "stages/update", "flows/update.py"],
    "evaluate": [*_SAMPLING, "stages/verify", "stages/evaluate"],
    "report": ["stages/report", "stages/html", "stages/evaluate", "stages/advantage/bias.py"],
}
_MODEL = ["numpy", "tokenizers", "torch", "transformers"]
_GRADING = ["antlr4-python3-runtime", "latex2sympy2-extended", "math-verify", "sympy"]
LIBRARIES = {
    "prepare": ["datasets", "jinja2", "tokenizers", "transformers", *_GRADING],
    "rollout": _MODEL,
    "verify": _GRADING,
    "advantage": ["numpy"],
    "train": [*_MODEL, *_GRADING, "peft"],
    "evaluate": _MODEL + _GRADING,
    "report": ["jinja2", "numpy"],
}


def compute_stamps(params: Params, user_files: Path, stored: Path, state: Path) -> Stamps:
    """Also the check that every file and model that the settings name is there."""
    digests = _DigestCache(state / "digests.json")
    sources = {"": params.data.train, **params.data.eval}
    data = {name: source_identity(spec, user_files, digests) for name, spec in sources.items()}
    rewards = _functions_digest(params.verify.functions(), user_files)
    formula = _functions_digest(filter(None, [params.advantage.function]), user_files)
    model = _model_stamp(params.model, user_files, stored, digests)
    digests.save()
    inputs: Stamps = {
        "prepare": {"model": model["id"], "data": digest(data)},
        "rollout": {"model": model["id"]},
        "verify": {"rewards": rewards},
        "advantage": {"formula": formula},
        "train": {"model": model["id"], "rewards": rewards, "formula": formula},
        "evaluate": {"model": model["id"], "rewards": rewards},
        "report": {},
    }
    software = _software(params)
    stamps = {stage: {"software": software[stage], **inputs[stage]} for stage in CODE}
    if params.rollout.engine == "auto":
        _keep_recorded_vllm(stamps, stored)
    return {"model": model, **stamps}


def _software(params: Params) -> dict[str, dict[str, str | None]]:
    """By stage. Versions lose their build tag (`+cpu`): that is the machine's business."""
    code, version = cache(_code_digest), cache(metadata.version)  # stages have most in common
    on_vllm = choose_engine(params.rollout.engine, params.compute.device) == "vllm"

    def of(stage: str) -> dict[str, str | None]:
        parts = [*CODE[stage], f"flows/{stage}.py"]
        found: dict[str, str | None] = {f"rlvr/{part}": code(PACKAGE / part) for part in parts}
        found |= {name: version(name).partition("+")[0] for name in LIBRARIES[stage]}
        if "torch" in found and on_vllm:
            found["vllm"] = vllm_version()
        return found

    return {stage: of(stage) for stage in CODE}


def _keep_recorded_vllm(stamps: Stamps, stored: Path) -> None:
    """So that what a GPU made is up to date on a machine that would use the torch engine."""
    with contextlib.suppress(DamagedError):
        recorded = read_json(stored) if stored.exists() else {}
        for stage, stamp in stamps.items():
            if version := recorded.get(stage, {}).get("software", {}).get("vllm"):
                stamp["software"].setdefault("vllm", version)


def _code_digest(path: Path) -> str:
    files = [path] if path.is_file() else path.rglob("*")
    return digest(
        {
            file.relative_to(path).as_posix(): file_digest(file)
            for file in files
            if file.suffix in (".py", ".html", ".css", ".js")
        }
    )


def _model_stamp(
    model: ModelParams, root: Path, stored: Path, digests: Callable[[Path], str]
) -> dict[str, Any]:
    if folder := local_folder(model.name, root):
        return {"id": folder_digest(folder, digests)}
    asked = {"name": model.name, "revision": model.revision}
    # A recorded commit holds until the settings change: a push to the hub restarts no run.
    with contextlib.suppress(DamagedError, KeyError):
        recorded: dict[str, Any] = read_json(stored)["model"] if stored.exists() else {}
        if recorded["asked"] == asked:
            return recorded
    commit = hub_revision(model.name, model.revision)
    return {"id": f"{model.name}@{commit}", "commit": commit, "asked": asked}


def _functions_digest(references: Iterable[str], root: Path) -> str:
    """Covers the named files, and the files beside them that they import."""
    waiting = []
    for reference in references:
        file, name = function_file(reference, root), reference.rpartition(":")[2]
        # Finds a misspelt name without running the file. A star import could bring any name.
        if not re.search(rf"\b{name}\b|import \*".encode(), file.read_bytes()):
            raise UserError(f"{reference}: {file.name} defines no {name}.")
        waiting.append(file)
    seen: dict[Path, str] = {}
    while waiting:
        file = waiting.pop()
        if file not in seen:
            seen[file] = file_digest(file)
            for name in _imported_names(file):
                waiting += [*file.parent.glob(f"{name}.py"), *file.parent.glob(f"{name}/**/*.py")]
    return digest(sorted(seen.values()))


def _imported_names(file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}


class _DigestCache:
    """Spares a large file a second reading while the file system says it is untouched."""

    SMALL = 2**24

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(path.read_text())

    def __call__(self, file: Path) -> str:
        stat = file.stat()
        if stat.st_size < self.SMALL:
            return file_digest(file)
        state = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        self._used[state] = self._known.get(state) or file_digest(file)
        return self._used[state]

    def save(self) -> None:
        if self._used.keys() - self._known.keys():
            write_text(self._path, json.dumps(self._known | self._used))
