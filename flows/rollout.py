"""Problems and a policy -> rollouts."""

from functools import partial

from rlvr.flows.run.choosing import next_problems
from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.resume import check_prompts_fit
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.rollout.stage import roll_out
from rlvr.stages.verify.stage import begin_scoring
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def rollout(
    spec: Spec,
    policy: ResidentPolicy,
    files: IterationFiles,
    draw: int = 0,
    verifier: Verifier | None = None,
) -> None:
    """Sample a group for each of an iteration's problems. A `verifier` starts on each that ends."""
    params, iteration = spec.params, files.iteration
    if not files.is_pilot:
        if files.table("rollouts", draw).exists():
            return
        if place := spec.journal.set_aside_sequel(iteration, draw):
            warn(
                f"Iteration {iteration} is sampled again and may come out differently, so what "
                f"followed from it is now in {place}."
            )
    problems, drawn = next_problems(spec, files, draw)
    version = params.sampled_by(iteration)
    sampler = policy.sampler(version)
    if files.is_pilot:
        check_prompts_fit(spec, sampler.context_length)
        warn(sampler.engine_advice())
    play = policy.play_for(params.at(iteration))
    grade = partial(_begin_scoring, verifier, problems) if verifier else None
    batch = roll_out(sampler, problems, params, iteration, draw, play, grade)
    if params.lags(iteration):
        policy.check_engine(batch, iteration)
    files.store(
        batch.drawn_by(version),
        draw,
        spec.identity.rollouts(iteration, draw),
        policy=spec.identity.policy(version),
        engine=sampler.engine_name,
        software=spec.software_digest("rollout"),
        **drawn.header(),
    )
    if files.is_pilot:
        say(f"pilot: {len(batch)} samples from the {sampler.engine_name} engine")


def _begin_scoring(verifier: Verifier, problems: list[Problem], groups: Batch) -> None:
    by_id = {problem.id: problem for problem in problems}
    begin_scoring(groups, [by_id[id] for id in groups["problem_id"]], verifier)
