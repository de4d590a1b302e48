"""`rlvr doctor`: checks of this machine."""

import click


@click.command()
@click.argument("checks", nargs=-1)
def doctor(checks: tuple[str, ...]) -> None:
    """Check this machine: driver, compiler, gradients, vLLM, collectives, sandbox and speed.

    It downloads nothing and needs no workspace. CHECKS, as the lines name them, run only those.
    """
    from rlvr.flows.tracking.terminal import say
    from rlvr.stages.doctor.checks import examine

    examine(checks, say)
