"""The commands that act on a workspace as a whole."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from rlvr.flows.cli.running import running, writable_workspace
from rlvr.flows.tracking.addresses import MLFLOW_PORT, PREFECT_PORT

PORT = click.IntRange(0, 65535)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option("--recipe", help="Lay a shipped recipe, or a YAML file, over the default settings.")
def init(folder: Path, recipe: str | None) -> None:
    """Make a new workspace in FOLDER, by default the current one."""
    from rlvr.flows.run.scaffold import create_workspace

    click.echo(create_workspace(folder, recipe), nl=False)
    click.echo(f"{folder} is ready. Edit params.yaml there, then run `rlvr run` or `dvc repro`.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting for this run alone, which becomes a DVC experiment. May be repeated.",
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(settings: tuple[str, ...], arguments: tuple[str, ...]) -> None:
    """Check the workspace, then run `dvc repro ARGUMENTS`."""
    from rlvr.flows.services.pipeline import reproduce

    root = writable_workspace()
    if settings:
        from rlvr.flows.services.experiments import plan_experiment, try_settings

        if plan := plan_experiment(root, settings, arguments):
            sys.exit(try_settings(root, plan, arguments))
        click.echo("params.yaml has these settings already, so this is the workspace's own run")
    sys.exit(reproduce(root, arguments))


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def experiments(arguments: tuple[str, ...]) -> None:
    """`dvc exp show ARGUMENTS`, with only held-out accuracy and the settings that differ."""
    from rlvr.flows.services.experiments import show_experiments

    sys.exit(show_experiments(Path.cwd(), arguments))


@click.command()
@click.argument("variants", nargs=-1, required=True)
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting for every variant. May be repeated.",
)
@click.option("--restart", is_flag=True, help="Train again the runs that other software made.")
@click.option(
    "--at",
    "fork",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Fork every variant and seed from iteration N of the workspace's run.",
)
def compare(
    variants: tuple[str, ...], seeds: int, settings: tuple[str, ...], restart: bool, fork: int
) -> None:
    """Train VARIANTS with several seeds, and say which differ from the first.

    A variant is an algorithm, then +hadw if HA-DW is wanted, then any settings:

    \b
      rlvr compare grpo grpo+hadw tic --set update.minibatches=2
      rlvr compare grpo grpo,rollout.group_size=16 grpo,advantage.function=mine.py:rank
    """
    from rlvr.flows.services.prefect_server import prefect_client, prefect_server
    from rlvr.stages.compare.variants import read_variants
    from rlvr.stages.params.load import read_yaml

    root = writable_workspace()
    read_variants(variants, read_yaml(root / "params.yaml"), settings, fork)  # before a server
    with prefect_server(root / ".rlvr"), prefect_client():
        from rlvr.flows.compare.flow import compare

        compare(root, list(variants), seeds, list(settings), restart, fork)


@click.command(context_settings={"show_default": True})
@click.option(
    "--prompts",
    type=click.IntRange(min=3),
    default=16,
    help="How many problems to draw. More narrow the interval.",
)
@click.option(
    "--group-size",
    type=click.IntRange(min=4),
    default=16,
    help="Responses to each. The advice is not limited to this size.",
)
def advise(prompts: int, group_size: int) -> None:
    """Find the group size that the gradient's noise calls for."""
    with running() as run:
        from rlvr.flows.advise import advise

        advise(run.spec, run.verifier, prompts, group_size)


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address that both servers listen on.")
@click.option("--port", type=PORT, default=PREFECT_PORT, help="Prefect's; 0 takes a free one.")
@click.option("--mlflow-port", type=PORT, default=MLFLOW_PORT, help="MLflow's; 0 takes a free one.")
@click.option("--cron", help="Run the pipeline on this schedule, in UTC, such as '0 2 * * *'.")
@click.option(
    "--promote",
    is_flag=True,
    help="When the training data has changed, go on from the last policy.",
)
def serve(host: str, port: int, mlflow_port: int, cron: str | None, promote: bool) -> None:
    """Serve Prefect's UI and deployments, and MLflow's UI, for this workspace."""
    from rlvr.flows.services.serve.servers import serve_workspace

    with suppress(KeyboardInterrupt):  # the way to end it
        serve_workspace(writable_workspace(), host, port, mlflow_port, cron, promote)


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
