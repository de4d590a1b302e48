"""Settings and sets for scoring a model with no workspace."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rlvr.stages.evaluate.stage import EvalSets
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.load import load_params, parse_params
from rlvr.stages.params.settings import Params
from rlvr.stages.prepare.sources import HUB

MAX_TOKENS = 4096
PROMPT_TOKENS = 32768
"""Sets are scored whole, so this limit is only there to stop a runaway row."""
BORROWED: dict[str, Any] = {
    "seed": True,
    "model": {"precision"},
    "data": {"system_prompt", "examples", "prompt_template", "use_chat_template", "chat_options"},
    "rollout": {"engine"},
    "verify": {"verifier", "strict", "truncated", "timeout", "sandbox"},
    "compute": True,
}
"""What is taken from a params.yaml: how to ask and grade, but not what, or at what length."""
SAYS_LITTLE = ("test", "train", "validation", "eval", "data")


def standalone_params(settings_file: Path, options: dict[str, dict[str, Any]]) -> Params:
    """`options` are settings by section, in which None means that none was given."""
    borrowed = load_params(settings_file) if settings_file.exists() else Params()
    content = borrowed.model_dump(include=BORROWED, exclude_unset=True)
    content.setdefault("data", {})["max_prompt_tokens"] = PROMPT_TOKENS
    for section, values in options.items():
        given = {key: value for key, value in values.items() if value is not None}
        content[section] = content.get(section, {}) | given
    return parse_params(content, "The options")


def named_sources(sources: Sequence[str]) -> dict[str, str]:
    """A distinct name for each source, which also suits a file."""
    named: dict[str, str] = {}
    for source in dict.fromkeys(sources):
        stem, taken = _name(as_sources(source)[0].path), {name.casefold() for name in named}
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        named[next(name for name in names if name.casefold() not in taken)] = source
    return named


def fitted(params: Params, sets: EvalSets, context: int | None = None) -> Params:
    """Sized to the prompts. With no length asked for, responses get what the context allows."""
    longest = max(len(problem.prompt_ids) for each in sets.values() for problem in each.all())
    room = min(MAX_TOKENS, context - longest) if context and context > longest else MAX_TOKENS
    data = params.data.model_copy(update={"max_prompt_tokens": longest})
    evaluate = params.evaluate.model_copy(update={"max_tokens": params.evaluate.max_tokens or room})
    return params.model_copy(update={"data": data, "evaluate": evaluate})


def _name(source: str) -> str:
    """`gsm8k/test.jsonl` is `gsm8k-test`."""
    path = Path(source.removeprefix(HUB))
    stem = Path(path.name.removesuffix(".gz")).stem if not source.startswith(HUB) else path.name
    if stem.casefold() in SAYS_LITTLE or not stem.strip("*"):
        stem = f"{path.parent.name}-{stem}"
    name = re.sub(r"[^\w.]+", "-", stem, flags=re.ASCII).strip("-.")[:80]
    return name if name.casefold() not in ("", "train") else "set"
