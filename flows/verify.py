"""Rollouts -> rewards."""

from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.samples import read_rollouts, write_rewards
from rlvr.stages.artifacts.tables import is_current
from rlvr.stages.verify.stage import fault_warnings, score_rollouts


@stage_flow
def verify(workspace: Path, iteration: int | None = None, draw: int = 0) -> None:
    """Score an iteration's stored rollouts; with no iteration, the pilot's."""
    with opened(workspace) as run:
        files = run.files(iteration)
        source, path = files.table("rollouts", draw), files.table("rewards", draw)
        rollouts, _ = read_rollouts(source)
        fingerprint = run.workspace.rewards_fingerprint(file_digest(source))
        if iteration is not None and is_current(path, fingerprint):
            return
        problems = run.problems.with_ids([rollout.problem_id for rollout in rollouts])
        rewards = score_rollouts(rollouts, problems, run.verifier, run.params.rollout.max_tokens)
        write_rewards(path, rewards, fingerprint, software=run.workspace.software_digest("verify"))
        for message in fault_warnings(rewards):
            warn(message)
        if iteration is None:
            say(f"pilot: {sum(reward.correct for reward in rewards)} of {len(rewards)} correct")
