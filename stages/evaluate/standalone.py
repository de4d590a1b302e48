"""Scoring a model with no workspace."""

import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlvr.stages.episodes.stage import Environments
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate import wording
from rlvr.stages.evaluate.results import Evaluation
from rlvr.stages.evaluate.stage import EvalSets, eval_sets, evaluate_policy, evaluation_fingerprint
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.load import load_params, parse_params
from rlvr.stages.params.rollout import STEP_LIMITS, TURN_SETTINGS
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.source import download, hub_revision, local_folder
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare.sources import HUB, source_identity
from rlvr.stages.prepare.stage import prepare_eval_set
from rlvr.stages.rollout.engine import choose_engine
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.digest import reward_digest
from rlvr.stages.verify.verifier import Verifier
from rlvr.stages.worker.start import start_sampler, start_worker

MAX_TOKENS = 4096
PROMPT_TOKENS = 32768
"""Sets are scored whole, so this limit is only there to stop a runaway row."""
BORROWED: dict[str, Any] = {
    "seed": True,
    "model": {"precision"},
    "data": {
        *("system_prompt", "examples", "prompt_template", "prefill"),
        *("use_chat_template", "chat_options"),
    },
    "rollout": {"engine", *TURN_SETTINGS, *STEP_LIMITS},
    "verify": {"verifier", "verifiers", "strict", "truncated", "timeout", "sandbox"},
    "compute": True,
}
"""What is taken from a params.yaml: how to ask and grade, but not what, or at what length."""
SAYS_LITTLE = ("test", "train", "validation", "eval", "data")

Say = Callable[[str], None]
Warn = Callable[[str | None], None]


def standalone_params(settings_file: Path, options: dict[str, dict[str, Any]]) -> Params:
    """`options` are settings by section, in which None means that none was given."""
    borrowed = load_params(settings_file) if settings_file.exists() else Params()
    scoring = borrowed.for_evaluation(borrowed.train.last)
    borrowed = borrowed.model_copy(update={"verify": scoring.verify, "rollout": scoring.rollout})
    of_a_cluster = {"compute": {"vllm_tensor_parallel"}}
    content = borrowed.model_dump(include=BORROWED, exclude=of_a_cluster, exclude_unset=True)
    content.setdefault("data", {})["max_prompt_tokens"] = PROMPT_TOKENS
    for section, values in options.items():
        given = {key: value for key, value in values.items() if value is not None}
        content[section] = content.get(section, {}) | given
    return parse_params(content, "The options")


def evaluate_model(
    params: Params, sources: Sequence[str], out: Path | None, say: Say, warn: Warn
) -> Evaluation:
    """Say the figures of every source. They and the samples are kept only in `out`, if given."""
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"--out: {out} exists already, and is left as it is. Name a new folder.")
    with TemporaryDirectory() as scratch:
        evaluation = _score(params, sources, Path(scratch), say, warn)
        for name, result in evaluation.sets.items():
            say("\n".join([f"{name}: {wording.result_line(result)}", *wording.split_lines(result)]))
            warn(wording.no_verdict_warning(name, result))
            warn(wording.truncation_warning(name, result, "--max-tokens"))
        if out:
            try:
                shutil.copytree(Path(scratch, "evaluation"), out, dirs_exist_ok=True)
            except OSError as error:
                raise UserError(f"--out: {out} could not be written ({error}).") from None
            say(f"samples and figures: {out}")
    return evaluation


def named_sources(sources: Sequence[str]) -> dict[str, str]:
    """A distinct name for each source, which also suits a file."""
    named: dict[str, str] = {}
    for source in dict.fromkeys(sources):
        (one,), taken = as_sources(source), {name.casefold() for name in named}
        stem = _name(one.name or (one.path.rpartition(":")[2] if one.is_function else one.path))
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        named[next(name for name in names if name.casefold() not in taken)] = source
    return named


def _score(
    params: Params, sources: Sequence[str], scratch: Path, say: Say, warn: Warn
) -> Evaluation:
    """Every source is read and checked before any weights load."""
    here, folder = Path.cwd(), _model_folder(params, sources)
    tokenizer, needs_gold = load_tokenizer(folder), params.verify.is_built_in
    code, named = UserCode(here), named_sources(sources)
    params = params.changed("data", eval=named)
    rewards, plays = reward_digest(params, code, scored=True), params.rollout.sets_the_task
    with Verifier(params.verify, code) as verifier:
        for name, source in named.items():
            check, path = verifier.check_problems, scratch / f"{name}.parquet"
            given = (name, source, params.data, tokenizer, check, here, path)
            say("\n".join(prepare_eval_set(*given, needs_gold=needs_gold, plays=plays, code=code)))
        sets = eval_sets(scratch, params)
        start = partial(start_worker, base=folder)
        with closing(start_sampler(_fitted(params, sets), start, warn)) as worker:
            warn(worker.engine_advice())
            params = _fitted(params, sets, worker.context_length)
            blank = Evaluation(fingerprint=evaluation_fingerprint(sets, params, rewards), sets={})
            with Environments(params, code) as environments:
                scored = (sets, params, scratch / "evaluation", blank)
                return evaluate_policy(worker, verifier, *scored, play=environments.play)


def _model_folder(params: Params, sources: Sequence[str]) -> Path:
    """A misspelt source or a missing engine is refused before the download."""
    source_identity(list(sources), Path.cwd(), file_digest=str)
    choose_engine(params.rollout.engine, params.compute.device)
    name, revision = params.model.name, params.model.revision
    try:
        return local_folder(name, Path.cwd()) or download(name, hub_revision(name, revision))
    except UserError as error:
        raise UserError(str(error).replace("model.name", "--model")) from None


def _fitted(params: Params, sets: EvalSets, context: int | None = None) -> Params:
    """Sized to the prompts. With no length asked for, responses get what the context allows."""
    longest = max(len(problem.prompt_ids) for each in sets.values() for problem in each.all())
    if params.environments(scored=True):  # an opening is known only once it is played
        whole = context or PROMPT_TOKENS
        responses = params.evaluate.max_tokens or min(MAX_TOKENS, whole // 2)
        longest = max(longest, min(PROMPT_TOKENS, whole - responses))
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
