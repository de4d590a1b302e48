"""`rlvr evaluate`: a workspace's policy, or any model on any sets."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

import click

from rlvr.flows.cli.running import running
from rlvr.stages.errors import UserError

if TYPE_CHECKING:
    from rlvr.stages.evaluate.results import Evaluation
    from rlvr.stages.params.settings import Params

POSITIVE = click.IntRange(min=1)


@click.command()
@click.option(
    "--policy",
    type=click.Choice(["base", "trained"]),
    help="Which of the workspace's to score; by default the trained one.",
)
@click.option("--model", help="A hub name or a folder, to score with no workspace.")
@click.option("--data", multiple=True, metavar="SOURCE...", help="Such as math500 or test.jsonl.")
@click.argument("more_data", nargs=-1, metavar="")
@click.option("--samples", type=POSITIVE, help="Per problem; by default 4.")
@click.option("--temperature", type=click.FloatRange(min=0), help="By default 1; 0 is greedy.")
@click.option("--max-tokens", type=POSITIVE, help="By default 4096, or what the context allows.")
@click.option("--limit", type=POSITIVE, help="Score only so many problems of each set.")
@click.option("--split-by", multiple=True, metavar="COLUMN", help="Give accuracy by this column.")
@click.option("--prompt-template", help="Text with {prompt} where the problem goes.")
@click.option("--engine", type=click.Choice(["auto", "torch", "vllm"]))
@click.option(
    "--out", type=click.Path(path_type=Path), help="A new folder for samples and figures."
)
def evaluate(policy: Literal["base", "trained"] | None, model: str | None, **options: Any) -> None:
    """Score the workspace's policy, or with --model any checkpoint.

    \b
        rlvr evaluate --model Qwen/Qwen3-0.6B --data math500 aime24

    The options after --model need it. In a folder with params.yaml, its prompts, verifier and
    compute settings apply.
    """
    if model is not None:
        if policy or not options["data"]:
            raise click.UsageError("--model needs --data, and takes no --policy.")
        _evaluate_model(model, options)
    elif any(value not in (None, ()) for value in options.values()):
        raise click.UsageError("These options need --model. A workspace's are in params.yaml.")
    else:
        with running() as run:
            from rlvr.flows.evaluate import evaluate

            evaluate(run, policy or "trained")


def _evaluate_model(model: str, options: dict[str, Any]) -> None:
    from rlvr.flows.tracking.terminal import say, warn
    from rlvr.stages.evaluate import wording

    params, out = _params(model, options), options["out"]
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"--out: {out} exists already, and is left as it is. Name a new folder.")
    with TemporaryDirectory() as scratch:
        evaluation = _score(params, [*options["data"], *options["more_data"]], Path(scratch))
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


def _params(model: str, options: dict[str, Any]) -> "Params":
    from rlvr.flows.tracking.terminal import say
    from rlvr.stages.evaluate.standalone import standalone_params

    settings_file = Path("params.yaml")
    if settings_file.exists():
        say(f"Prompts, verifier and compute settings are those of {settings_file}.")
    sampling = ("samples", "temperature", "max_tokens", "split_by")
    given = {
        "model": {"name": model},
        "data": {"eval_limit": options["limit"], "prompt_template": options["prompt_template"]},
        "rollout": {"engine": options["engine"]},
        "evaluate": {name: options[name] for name in sampling},
    }
    return standalone_params(settings_file, given)


def _score(params: "Params", sources: Sequence[str], scratch: Path) -> "Evaluation":
    """Every source is read and checked before any weights load."""
    from rlvr.flows.tracking.terminal import say, warn
    from rlvr.stages.evaluate.results import Evaluation
    from rlvr.stages.evaluate.stage import eval_sets, evaluate_policy, evaluation_fingerprint
    from rlvr.stages.evaluate.standalone import fitted, named_sources
    from rlvr.stages.policy.tokenizer import load_tokenizer
    from rlvr.stages.prepare.stage import prepare_eval_set
    from rlvr.stages.user_code import UserCode
    from rlvr.stages.verify.verifier import Verifier

    here, folder = Path.cwd(), _model_folder(params, sources)
    tokenizer, needs_gold = load_tokenizer(folder), params.verify.is_built_in
    code = UserCode(here)
    with Verifier(params.verify, code) as verifier:
        for name, source in named_sources(sources).items():
            check, path = verifier.check_problems, scratch / f"{name}.parquet"
            lines = prepare_eval_set(
                name, source, params.data, tokenizer, check, here, path, needs_gold=needs_gold
            )
            say("\n".join(lines))
        sets = eval_sets(scratch, params)
        from rlvr.stages.worker.local import Worker

        with closing(Worker(fitted(params, sets), folder)) as worker:
            warn(worker.engine_advice())
            params = fitted(params, sets, worker.context_length)
            fingerprint = evaluation_fingerprint(
                sets, params, code.digest(params.verify.functions())
            )
            out, conditions = scratch / "evaluation", Evaluation(fingerprint=fingerprint, sets={})
            return evaluate_policy(worker, verifier, sets, params, out, conditions)


def _model_folder(params: "Params", sources: Sequence[str]) -> Path:
    """A misspelt source or a missing engine is refused before the download."""
    from rlvr.stages.policy.source import download, hub_revision, local_folder
    from rlvr.stages.prepare.sources import source_identity
    from rlvr.stages.rollout.engine import choose_engine

    source_identity(list(sources), Path.cwd(), file_digest=str)
    choose_engine(params.rollout.engine, params.compute.device)
    name = params.model.name
    try:
        return local_folder(name, Path.cwd()) or download(name, hub_revision(name, None))
    except UserError as error:
        raise UserError(str(error).replace("model.name", "--model")) from None
