"""`rlvr grade`: the verdict and the reward of each response in a file."""

import json
from pathlib import Path
from typing import Any

import click

from rlvr.flows.cli.preview import warn

LAUNCHERS = ("auto", "landlock", "bubblewrap", "docker", "podman", "unconfined")


@click.command()
@click.argument("file")
@click.option(
    "--verifier",
    metavar="FILE.py:FUNCTION",
    help="Your own function, builtin:arithmetic or builtin:countdown.",
)
@click.option("--strict/--no-strict", default=None, help="An answer must be in a box.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    help="Relative error allowed in a number, such as 0.01.",
)
@click.option("--opens-think", is_flag=True, help="The chat template ended in <think> or the like.")
@click.option("--sandbox", type=click.Choice(LAUNCHERS), help="What confines programs.")
@click.option(
    "--workers", type=click.IntRange(min=1), help="Processes; by default one a core, up to 8."
)
def grade(
    file: str, tolerance: float | None, opens_think: bool, workers: int | None, **settings: Any
) -> None:
    """Grade each row of FILE, which holds a problem and a `response`.

    FILE is any source that `rlvr preview` reads. Prints one JSON line a row, in order. In a
    folder with params.yaml its `verify` section applies, and these options win over it.
    """
    from rlvr.stages.evaluate.responses import grade_attempts, read_attempts, verify_params

    params = verify_params(Path("params.yaml"), **settings)
    attempts = read_attempts(file, params.is_built_in, tolerance, opens_think, warn)
    statuses = grade_attempts(
        attempts, params, workers, lambda result: click.echo(json.dumps(result)), warn
    )
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    click.echo(f"{statuses.total()} rows: {counts}.", err=True)
