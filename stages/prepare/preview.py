"""A source as a workspace would read it, with no model."""

from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.problems import Prompt
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams, SourceSpec, as_sources
from rlvr.stages.params.load import load_params
from rlvr.stages.params.settings import Params
from rlvr.stages.prepare.framing import framed_messages
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.limits import lowest_hashes
from rlvr.stages.prepare.reading import EVAL_SPLITS, TRAIN_SPLITS, read_entries
from rlvr.stages.prepare.rows import Warn
from rlvr.stages.prepare.screening import Screened


def workspace_params(root: Path, warn: Warn) -> Params:
    """The defaults where there is no params.yaml, or one that is broken or another tool's."""
    try:
        return load_params(root / "params.yaml") if (root / "params.yaml").exists() else Params()
    except UserError as error:
        warn(f"the workspace's settings are not used. {error}")
        return Params()


def preview_set(source: str, params: Params, root: Path, warn: Warn) -> Screened:
    """A bare path that `data` names is read with the keys that it has there; so is a `name`."""
    spec: SourceSpec = source
    splits: tuple[str, ...] = TRAIN_SPLITS
    sets = [(params.data.train, splits), *((one, EVAL_SPLITS) for one in params.data.eval.values())]
    named = (
        (own, usual)
        for one, usual in sets
        for own in as_sources(one)
        if source == own.name or (root / own.path).resolve() == (root / source).resolve()
    )
    spec, splits = next(named, (spec, splits))
    needs_gold, plays = params.verify.is_built_in, params.rollout.sets_the_task
    entries = read_entries(spec, root, needs_gold=needs_gold, plays=plays, warn=warn, splits=splits)
    return _limited(Screened(source, entries), warn)


def _limited(whole: Screened, warn: Warn) -> Screened:
    """What a `limit` would keep if nothing were held out, and no prompt were too long."""
    limit = whole.entries[0].source.limit
    if not limit or whole.rows <= limit:
        return whole
    whole.drop_unusable_and_repeated()
    for line in whole.summary():
        warn(f"prepare will leave out {line}")
    return Screened(whole.name, lowest_hashes(whole.entries, limit))


def shown_prompt(entry: Entry, data: DataParams) -> Prompt:
    """What the model's chat template is given. Plain text stays so while it is one message."""
    if not entry.problem.prompt:
        return ""
    messages = framed_messages(entry, data)
    is_plain = isinstance(entry.problem.prompt, str) and len(messages) == 1
    return messages[0]["content"] if is_plain else messages


def shown_problem(entry: Entry, data: DataParams) -> dict[str, Any]:
    """As plain data, for `rlvr preview` and `rlvr.load_problems`."""
    problem = entry.problem
    shown: dict[str, Any] = {
        "id": problem.id,
        "task": problem.task,
        "prompt": shown_prompt(entry, data),
        "answer": problem.answer,
        "columns": problem.columns,
    }
    if problem.task == "code":
        shown["tests"] = len(problem.checks.get("tests", ()))
    if entry.fault:
        shown["fault"] = entry.fault
    return shown
