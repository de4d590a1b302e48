"""`rlvr compare`."""

import click

from rlvr.flows.cli.running import writable_workspace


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
def compare(
    variants: tuple[str, ...], seeds: int, settings: tuple[str, ...], restart: bool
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
    read_variants(variants, read_yaml(root / "params.yaml"), settings)  # before a server starts
    with prefect_server(root / ".rlvr"), prefect_client():
        from rlvr.flows.compare.flow import compare

        compare(root, list(variants), seeds, list(settings), restart)
