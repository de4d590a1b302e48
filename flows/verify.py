"""Rollouts -> rewards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rlvr.flows.run.resources import retries
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.fingerprint import file_checksum
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.artifacts.samples import read_rewards, write_rewards
from rlvr.stages.verify.stage import clipping_warning, fault_warnings, score_rollouts
from rlvr.stages.verify.verdict import Attempt, Sampled
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def verify(spec: Spec, verifier: Verifier, files: IterationFiles, draw: int = 0) -> None:
    """Score one draw's stored rollouts."""
    rollouts = files.rollouts(draw)
    asked, checksum = rollouts["problem_id"], file_checksum(files.table("rollouts", draw))
    fingerprint = spec.identity.rewards(checksum, files.iteration)
    if files.keeps("rewards", fingerprint, draw):
        return
    params, problems = spec.params.at(files.iteration), spec.problems_at(files.iteration)
    with verifier.functions.retrying(
        replace(retries(params), recall=partial(_graded_before, spec, files))
    ):
        rewards = score_rollouts(
            rollouts, problems.with_ids(asked), verifier, params.rollout.max_tokens
        )
    facts = {"rollouts": checksum, "software": spec.software_digest("verify")}
    write_rewards(files.table("rewards", draw), rewards, fingerprint, **facts)
    for message in fault_warnings(rewards):
        warn(message)
    if not verifier.has_clipped and (clipping := clipping_warning(rewards)):
        verifier.has_clipped = True
        warn(clipping)
    if files.is_pilot:
        say(f"pilot: {sum(reward.correct for reward in rewards)} of {len(rewards)} correct")


def _graded_before(
    spec: Spec, files: IterationFiles, wanted: Callable[[Problem], bool]
) -> list[Attempt]:
    """The latest such response that every function of its time has answered, and its group."""
    for iteration in range(files.iteration, 0, -1):
        earlier = files if iteration == files.iteration else spec.files(iteration)
        if not earlier.draws("rewards"):
            continue
        rewards, rollouts = earlier.read("rewards", read_rewards), earlier.rollouts()
        problems = spec.problems_at(iteration).with_ids(rollouts["problem_id"])
        for row, reward in enumerate(rewards):
            if rollouts["finished"][row] and not reward.masked and wanted(problems[row]):
                others = [n for n, each in enumerate(rewards) if each.group == reward.group]
                rows = dict.fromkeys([row, *others])
                return [Sampled.of(problems[n], rollouts, n) for n in rows]
    return []
