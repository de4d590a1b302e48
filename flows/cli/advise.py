"""`rlvr advise`."""

import click

from rlvr.flows.cli.running import running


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
