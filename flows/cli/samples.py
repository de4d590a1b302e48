"""`rlvr samples`: what the model wrote."""

import json
import re
import shutil
from itertools import islice
from pathlib import Path

import click

from rlvr.stages.errors import UserError
from rlvr.stages.printable import ESCAPED

run_option = click.option(
    "--run",
    "key",
    metavar="KEY",
    help="The start of a run's key. By default the run in training, or else the workspace's.",
)


def _ranges(_: object, __: object, values: tuple[str, ...]) -> list[range]:
    ranges = []
    for part in (part.strip() for value in values for part in value.split(",")):
        found = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
        if not found or not 0 < int(found[1]) <= int(found[2] or found[1]):
            raise click.BadParameter(f"{part!r} is not an iteration such as 3, or a range as 3-7.")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranges


iteration_option = click.option(
    "--iteration", "ranges", multiple=True, callback=_ranges, metavar="N|N-M"
)


@click.command()
@iteration_option
@click.option("--problem", "problems", multiple=True, metavar="ID", help="The start of an id.")
@click.option("--status", "statuses", multiple=True, help="Such as correct, truncated or fault.")
@click.option("--text", "texts", multiple=True, help="A part of any turn, or of the prompt.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=5, help="How many groups; 5.")
@click.option("--all", "show_all", is_flag=True, help="Every group that matches.")
@click.option("--json", "as_json", is_flag=True, help="A JSON line for each response.")
@run_option
def samples(
    ranges: list[range],
    limit: int,
    show_all: bool,
    as_json: bool,
    key: str | None,
    **parts: tuple[str, ...],
) -> None:
    """Show stored groups, the latest iteration first. A run in training is not disturbed.

    A filter may be repeated, and ignores case. `--run pilot` shows the pilot's groups.
    """
    from rlvr.flows.run.lookup import find_run
    from rlvr.stages.artifacts.questions import Questions
    from rlvr.stages.report.samples import Filter, as_rows, as_text, find_groups

    run = find_run(Path.cwd(), key)
    stored = f"{run.title}, stored up to iteration {len(run.iterations)}"
    chosen = [f for f in run.iterations if not ranges or any(f.iteration in r for r in ranges)]
    if ranges and not chosen:
        raise UserError(f"--iteration names none that is there: {stored}.")
    groups, shown = find_groups(chosen[::-1], Questions(run.questions), Filter(**parts)), 0
    for group in islice(groups, None if show_all else limit):
        shown += 1
        if as_json:
            for row in as_rows(group):
                click.echo(json.dumps(row, ensure_ascii=False).translate(ESCAPED).encode())
        else:
            click.echo(f"{as_text(group, shutil.get_terminal_size().columns)}\n".encode())
    more = " Add --all or --limit for more." if shown == limit and not show_all else ""
    click.echo(f"{stored}; groups shown: {shown}.{more}", err=True)
