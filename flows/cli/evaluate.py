"""`rlvr evaluate`: a workspace's policy, or any model on any sets."""

from pathlib import Path
from typing import Any, Literal

import click

from rlvr.flows.cli.running import running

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
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), help="By default 1.")
@click.option("--top-k", type=POSITIVE, help="By default every token.")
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
    from rlvr.stages.evaluate.standalone import evaluate_model, standalone_params

    settings_file = Path("params.yaml")
    if settings_file.exists():
        say(f"Prompts, verifier and compute settings are those of {settings_file}.")
    sampling = ("samples", "temperature", "top_p", "top_k", "max_tokens", "split_by")
    given = {
        "model": {"name": model},
        "data": {"eval_limit": options["limit"], "prompt_template": options["prompt_template"]},
        "rollout": {"engine": options["engine"]},
        "evaluate": {name: options[name] for name in sampling},
    }
    sources = [*options["data"], *options["more_data"]]
    evaluate_model(standalone_params(settings_file, given), sources, options["out"], say, warn)
