"""Advantages -> new weights, the iteration's summary and, when one is due, a checkpoint."""

from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.services.definition import stage_flow
from rlvr.stages.advantage.summary import summarise
from rlvr.stages.artifacts.atomic import write_json
from rlvr.stages.artifacts.samples import read_advantages, read_rewards, read_rollouts


@stage_flow
def update(workspace: Path, iteration: int, checkpoint: bool = True) -> None:
    """Train on an iteration's stored samples."""
    with opened(workspace) as run:
        files = run.files(iteration)
        batch = summarise(
            files.read("rollouts", read_rollouts),
            files.read("rewards", read_rewards),
            files.read("advantages", read_advantages),
        )
        draws = {"draws": len(files.draws("rollouts"))}
        metrics = run.train_on(iteration)
        run.await_checkpoint()  # so an earlier one lags by an iteration at most
        write_json(files.summary, batch | draws | metrics)
        if checkpoint:
            run.checkpoint(iteration)
        if iteration == run.params.train.iterations:
            run.await_checkpoint()  # it is about to be published
