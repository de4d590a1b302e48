"""The commands that dvc.yaml calls, one per stage."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlvr.flows.cli.running import present_spec, running
from rlvr.flows.cli.samples import run_option

if TYPE_CHECKING:
    from rlvr.flows.run.resources import Run
    from rlvr.stages.artifacts.layout import IterationFiles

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
    from rlvr.flows.run.record import TRIAL
    from rlvr.flows.run.rereading import trace_lineage
    from rlvr.flows.run.upkeep import secure_published
    from rlvr.flows.services.overrides import interpolation_fault
    from rlvr.flows.tracking.terminal import say, warn
    from rlvr.stages.params.cautions import cautions

    spec = present_spec()
    say(spec.params.title)
    for caution in cautions(spec.params):
        warn(caution)
    if TRIAL not in os.environ:  # whose params.yaml DVC has written, and reads no more
        warn(interpolation_fault(spec.params.model_dump(mode="json")))
    spec.write_stamps()
    secure_published(spec)
    trace_lineage(spec)


@click.command()
def prepare() -> None:
    """Read, check and tokenise the problems."""
    with running(meanwhile=_load_for_prepare) as run:
        from rlvr.flows.prepare import prepare

        prepare(run.spec, run.verifier)


def _load_for_prepare(run: "Run") -> None:
    from rlvr.stages.policy.tokenizer import load_tokenizer

    load_tokenizer(run.spec.base_model, without_torch=True)  # no model will follow
    importlib.import_module("rlvr.flows.prepare")


@click.command()
@iteration_option
@draw_option
def rollout(iteration: int | None, draw: int) -> None:
    """Sample groups of responses."""
    with running() as run:
        from rlvr.flows.rollout import rollout

        rollout(run.spec, run.policy, _files(run, "rollouts", iteration, draw), draw)


@click.command()
@iteration_option
@draw_option
def verify(iteration: int | None, draw: int) -> None:
    """Score stored rollouts. In the pilot, also audit the rewards."""
    with running() as run:
        from rlvr.flows.audit import audit
        from rlvr.flows.verify import verify

        verifier = run.verifier_for(run.spec.params.at(iteration or 1))
        verify(run.spec, verifier, _files(run, "rewards", iteration, draw), draw)
        if iteration is None:
            audit(run.spec, run.verifier)


@click.command()
@iteration_option
def advantage(iteration: int | None) -> None:
    """Turn stored rewards into advantages."""
    with running() as run:
        from rlvr.flows.advantage import advantage

        advantage(run.spec, _files(run, "advantages", iteration))


@click.command()
@click.option("--iteration", type=click.IntRange(min=1), required=True)
def update(iteration: int) -> None:
    """Train on one stored iteration, and write a checkpoint."""
    with running() as run:
        from rlvr.flows.update import update

        update(run.policy, _files(run, None, iteration))


@click.command()
@click.option("--go-on", is_flag=True, help="Keep the run, whatever train.on_software_change says.")
@click.option("--restart", is_flag=True, help="Set this run's journal aside and begin again.")
def train(go_on: bool, restart: bool) -> None:
    """Run the training loop, from wherever it stopped."""
    if go_on and restart:
        raise click.UsageError("Give --go-on or --restart, not both.")
    with running() as run:
        from rlvr.flows.train import train

        train(run, "go-on" if go_on else "restart" if restart else None)


@click.command()
@click.option("--unfinished", is_flag=True, help="Of a journal, as far as it has got.")
@run_option
def report(unfinished: bool, key: str | None) -> None:
    """Write the run's report. While no run is published, it is that of the unfinished one."""
    from rlvr.flows.run.interim import is_published, write_interim_report

    if unfinished or key or not ("DVC_STAGE" in os.environ or is_published(Path.cwd())):
        write_interim_report(Path.cwd(), key)
        return
    with running() as run:
        from rlvr.flows.report import report

        report(run.spec.root)


def _files(run: "Run", table: str | None, iteration: int | None, draw: int = 0) -> "IterationFiles":
    """The pilot's, or an iteration's in the journal, which is then opened."""
    from rlvr.flows.run.resume import note_conditions, open_journal

    last = run.spec.params.train.iterations
    if iteration is None and draw:
        raise click.UsageError("--draw needs --iteration: the pilot has one draw.")
    if iteration is not None:
        if iteration > last:
            raise click.UsageError(f"--iteration is past train.iterations, which is {last}.")
        open_journal(run.spec, run.journal)
        if not (table and run.spec.files(iteration).table(table, draw).exists()):  # there is work
            note_conditions(run.spec, iteration)
    return run.spec.files(iteration)
