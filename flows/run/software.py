"""Which code and libraries compute each stage. That is no part of a run's identity."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.fingerprint import digest, file_digest
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import choose_engine, vllm_version

Software = dict[str, str | None]
PACKAGE = Path(__file__).parents[2]

_SAMPLING = ["stages/policy", "stages/rollout", "stages/worker", "stages/episodes"]
_ADVANTAGE = ["stages/advantage", "stages/params/presets.py"]
CODE = {
    "prepare": ["stages/prepare", "stages/policy/tokenizer.py", "stages/verify"],
    "rollout": _SAMPLING,
    "verify": ["stages/verify", "stages/audit"],
    "advantage": _ADVANTAGE,
    "train": [*_SAMPLING, "stages/verify", *_ADVANTAGE, "stages/update", "flows/update.py"],
    "evaluate": [*_SAMPLING, "stages/verify", "stages/evaluate"],
    "report": [
        *("stages/report", "stages/html", "stages/evaluate"),
        *("stages/advantage/bias.py", "stages/audit/result.py"),
    ],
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


def software_by_stage(params: Params) -> dict[str, Software]:
    """Versions lose their build tag (`+cpu`): that is the machine's business."""
    code, version = cache(_code_digest), cache(metadata.version)  # stages have most in common
    on_vllm = choose_engine(params.rollout.engine, params.compute.device) == "vllm"

    def of(stage: str) -> Software:
        parts = [*CODE[stage], f"flows/{stage}.py"]
        found: Software = {f"rlvr/{part}": code(PACKAGE / part) for part in parts}
        found |= {name: version(name).partition("+")[0] for name in LIBRARIES[stage]}
        if "torch" in found and on_vllm:
            found["vllm"] = vllm_version()
        return found

    return {stage: of(stage) for stage in CODE}


def software_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each part's two versions. Which engine samples is the machine's business."""
    either = {"vllm"} - (before.keys() & now.keys())
    names = sorted({*before, *now} - either)
    return {n: [before.get(n), now.get(n)] for n in names if before.get(n) != now.get(n)}


def in_words(changes: Mapping[str, Any]) -> str:
    names = ("rlvr's code" if name.startswith("rlvr/") else name for name in changes)
    return ", ".join(dict.fromkeys(names))


def _code_digest(path: Path) -> str:
    files = [path] if path.is_file() else path.rglob("*")
    return digest(
        {
            file.relative_to(path).as_posix(): file_digest(file)
            for file in files
            if file.suffix in (".py", ".html", ".css", ".js")
        }
    )
