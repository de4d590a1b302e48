"""Problems and a policy -> rollouts."""

from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.samples import write_rollouts
from rlvr.stages.rollout.stage import roll_out


@stage_flow
def rollout(workspace: Path, iteration: int | None = None, draw: int = 0) -> None:
    """Sample a group for each of an iteration's problems; with no iteration, the pilot's."""
    with opened(workspace) as run:
        files, params = run.files(iteration), run.params
        path = files.table("rollouts", draw)
        if iteration is not None and path.exists():
            return
        if iteration is not None and (place := run.journal.set_aside_sequel(iteration, draw)):
            warn(
                f"Iteration {iteration} is sampled again and may come out differently, so what "
                f"followed from it is now in {place}."
            )
        problems, worker = run.problems, run.policy_after(files.iteration - 1)
        if iteration is None:
            warn(worker.engine_advice())
        rollouts = roll_out(worker, problems, params.rollout, params.seed, files.iteration, draw)
        write_rollouts(
            path,
            rollouts,
            run.workspace.rollouts_fingerprint(files.iteration, draw),
            policy=run.workspace.policy_id(files.iteration - 1),
            engine=worker.engine_name,
            software=run.workspace.software_digest("rollout"),
        )
        if iteration is None:
            say(f"pilot: {len(rollouts)} samples from the {worker.engine_name} engine")
