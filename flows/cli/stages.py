"""The commands that dvc.yaml calls, one per stage."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlvr.flows.cli.running import running, writable_workspace

if TYPE_CHECKING:
    from rlvr.flows.run.context import Run
    from rlvr.flows.run.resume import SoftwareChange

iteration_option = click.option(
    "--iteration",
    type=click.IntRange(min=1),
    help="Work on this iteration of the journal, not on the pilot.",
)
draw_option = click.option(
    "--draw", type=click.IntRange(min=0), default=0, help="A further draw of dynamic sampling."
)


@click.command()
def stamp() -> None:
    """Check the settings, and record what each stage depends on."""
    from rlvr.flows.run.publish import adopt_published
    from rlvr.flows.run.spec import Workspace
    from rlvr.flows.tracking.terminal import say, warn
    from rlvr.stages.artifacts.atomic import write_json
    from rlvr.stages.params.cautions import cautions

    workspace = Workspace(writable_workspace())
    for caution in cautions(workspace.params):
        warn(caution)
    write_json(workspace.stamps_file, workspace.stamps)
    if message := adopt_published(workspace.artifacts, workspace.journals):
        say(message)


@click.command()
def prepare() -> None:
    """Read, check and tokenise the problems."""
    with running(meanwhile=_load_for_prepare) as run:
        from rlvr.flows.prepare import prepare

        prepare(run.workspace.root)


def _load_for_prepare(run: "Run") -> None:
    from rlvr.stages.policy.tokenizer import load_tokenizer

    load_tokenizer(run.workspace.base_model, without_torch=True)  # no model will follow
    importlib.import_module("rlvr.flows.prepare")


@click.command()
@iteration_option
@draw_option
def rollout(iteration: int | None, draw: int) -> None:
    """Sample groups of responses."""
    with running() as run:
        from rlvr.flows.rollout import rollout

        rollout(_ready(run, iteration, draw), iteration, draw)


@click.command()
@iteration_option
@draw_option
def verify(iteration: int | None, draw: int) -> None:
    """Score stored rollouts."""
    with running() as run:
        from rlvr.flows.verify import verify

        verify(_ready(run, iteration, draw), iteration, draw)


@click.command()
@iteration_option
def advantage(iteration: int | None) -> None:
    """Turn stored rewards into advantages."""
    with running() as run:
        from rlvr.flows.advantage import advantage

        advantage(_ready(run, iteration), iteration)


@click.command()
@click.option("--iteration", type=click.IntRange(min=1), required=True)
def update(iteration: int) -> None:
    """Train on one stored iteration, and write a checkpoint."""
    with running() as run:
        from rlvr.flows.update import update

        update(_ready(run, iteration), iteration)


@click.command()
@click.option("--go-on", is_flag=True, help="Continue although code or libraries have changed.")
@click.option("--restart", is_flag=True, help="Set this run's journal aside and begin again.")
def train(go_on: bool, restart: bool) -> None:
    """Run the training loop, from wherever it stopped."""
    if go_on and restart:
        raise click.UsageError("Give --go-on or --restart, not both.")
    choice: SoftwareChange = "go-on" if go_on else "restart" if restart else "ask"
    with running() as run:
        from rlvr.flows.train import train

        train(run.workspace.root, choice)


@click.command()
def report() -> None:
    """Write the run's report."""
    with running() as run:
        from rlvr.flows.report import report

        report(run.workspace.root)


def _ready(run: "Run", iteration: int | None, draw: int = 0) -> Path:
    """The workspace, with its journal opened if an iteration is asked for."""
    from rlvr.flows.run.resume import open_journal

    last = run.params.train.iterations
    if iteration is None and draw:
        raise click.UsageError("--draw needs --iteration: the pilot has one draw.")
    if iteration is not None:
        if iteration > last:
            raise click.UsageError(f"--iteration is past train.iterations, which is {last}.")
        open_journal(run)
    return run.workspace.root
