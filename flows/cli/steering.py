"""The commands that change a run's course, and those that show where to."""

import sys
from pathlib import Path

import click

from rlvr.flows.cli.running import writable_workspace
from rlvr.flows.cli.samples import run_option

ITERATION = click.IntRange(min=1)
settings_argument = click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")


@click.command()
@click.option("--at", type=ITERATION, required=True, metavar="N", help="The last shared iteration.")
@click.option("--replace", is_flag=True, help="Drop the changes that there are from N on.")
@settings_argument
def branch(at: int, replace: bool, settings: tuple[str, ...]) -> None:
    """Go on from iteration N with other settings. This adds to train.changes in params.yaml.

    \b
      rlvr branch --at 150 update.learning_rate=1e-6
      rlvr branch --at 20 data.train=hard.jsonl rollout.max_tokens=512 train.iterations=40
    """
    from rlvr.flows.run.branch import add_change
    from rlvr.stages.params.load import read_assignment

    if not (settings or replace):
        raise click.UsageError("Give what changes, such as update.learning_rate=1e-6.")
    add_change(writable_workspace(), at, dict(map(read_assignment, settings)), replace)


@click.command()
def runs() -> None:
    """List the stored runs as a tree, with their changes, accuracy and disk use."""
    from rlvr.flows.run.tree import tree_table
    from rlvr.stages.compare.tables import as_text

    click.echo(as_text(tree_table(Path.cwd())))


@click.command()
@click.option("--limit", type=click.IntRange(0, 1000), default=3, help="How many groups; 3.")
@run_option
@settings_argument
def rescore(limit: int, key: str | None, settings: tuple[str, ...]) -> None:
    """Grade every stored iteration under other verify settings, and show where the two part.

    No model is loaded, and the run stays as it is. Your files are read as they are now.

    \b
      rlvr rescore verify.verifier=mended.py:grade
      rlvr rescore verify.rewards.brief=null
    """
    from rlvr.flows.run.rescore import rescore_run
    from rlvr.stages.params.load import read_assignment

    rescore_run(writable_workspace(), key, dict(map(read_assignment, settings)), limit)


@click.command()
@click.option("--at", type=ITERATION, metavar="N", help="By default the last trained iteration.")
def publish(at: int | None) -> None:
    """End an unfinished run where it stands: set train.stop_after, then publish and evaluate."""
    from rlvr.flows.run.branch import stop_here
    from rlvr.flows.services.pipeline import reproduce

    root = writable_workspace()
    last = stop_here(root, at)
    if not (status := reproduce(root)):
        click.echo(
            f"The run is published as it stood after iteration {last}. To go on, here or after "
            "`dvc push` and `dvc pull`, set train.stop_after to null and give `rlvr run`."
        )
    sys.exit(status)
