"""`rlvr export`: what a run made, for other tools."""

from pathlib import Path

import click

from rlvr.flows.cli.samples import iteration_option, run_option


@click.group()
def export() -> None:
    """Write a run's correct responses, or its policy, for other tools."""


@export.command()
@click.argument("file", type=click.Path(path_type=Path))
@iteration_option
@click.option("--per-problem", type=click.IntRange(min=1), help="At most so many, the latest.")
@click.option(
    "--split-prompt",
    is_flag=True,
    help="`prompt` and `completion` in place of `messages`, so that TRL trains on the second only.",
)
@run_option
def sft(
    file: Path, ranges: list[range], per_problem: int | None, split_prompt: bool, key: str | None
) -> None:
    """Correct responses as chat rows, in a new .jsonl or .parquet FILE."""
    from rlvr.flows.run.export import export_responses

    export_responses(Path.cwd(), key, file, ranges, per_problem, split_prompt)


@export.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--precision", type=click.Choice(["bf16", "fp16", "fp32"]), default="bf16", show_default=True
)
def policy(folder: Path, precision: str) -> None:
    """The published policy with a model card, in a new FOLDER."""
    from rlvr.flows.run.export import export_policy

    export_policy(Path.cwd(), folder, precision)
