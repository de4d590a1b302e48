"""The commands that act on a workspace as a whole."""

import sys
from pathlib import Path

import click

from rlvr.flows.cli.running import writable_workspace


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option("--recipe", help="Lay a shipped recipe, or a YAML file, over the default settings.")
def init(folder: Path, recipe: str | None) -> None:
    """Make a new workspace in FOLDER, by default the current one."""
    from rlvr.flows.run.scaffold import create_workspace

    click.echo(create_workspace(folder, recipe), nl=False)
    click.echo(f"{folder} is ready. Edit params.yaml there, then run `rlvr run` or `dvc repro`.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Check the workspace, then run `dvc repro ARGUMENTS`."""
    from rlvr.flows.services.pipeline import reproduce

    sys.exit(reproduce(writable_workspace(), arguments))


@click.command()
@click.option("--to", "iteration", type=click.IntRange(min=0), required=True)
@click.option("--out", type=click.Path(path_type=Path), required=True, help="A new folder.")
def replay(iteration: int, out: Path) -> None:
    """Rebuild the policy after an iteration from stored files, with no sampling."""
    from rlvr.flows.run.upkeep import replay_policy

    replay_policy(Path.cwd(), iteration, out)


@click.command()
def promote() -> None:
    """Make the trained policy the next run's starting model."""
    from rlvr.flows.run.upkeep import promote_policy

    promote_policy(writable_workspace())


@click.command()
@click.option("--keep", type=click.IntRange(min=0), default=0, help="Spare the newest N.")
def clean(keep: int) -> None:
    """Drop journals. `dvc repro -f` then trains afresh."""
    from rlvr.flows.run.upkeep import drop_journals

    drop_journals(Path.cwd(), keep)
