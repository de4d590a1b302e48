"""Problems and a policy -> rollouts."""

from rlvr.flows.run.choosing import next_problems
from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.resume import check_prompts_fit
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.rollout.stage import roll_out


@stage_flow
def rollout(spec: Spec, policy: ResidentPolicy, files: IterationFiles, draw: int = 0) -> None:
    """Sample a group for each of an iteration's problems."""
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
    sampler = policy.sampler(iteration - 1)
    if files.is_pilot:
        check_prompts_fit(spec, sampler.context_length)
        warn(sampler.engine_advice())
    batch = roll_out(
        sampler, problems, params, iteration, draw, policy.play_for(params.at(iteration))
    )
    files.store(
        batch,
        draw,
        spec.identity.rollouts(iteration, draw),
        policy=spec.identity.policy(iteration - 1),
        engine=sampler.engine_name,
        software=spec.software_digest("rollout"),
        **drawn.header(),
    )
    if files.is_pilot:
        say(f"pilot: {len(batch)} samples from the {sampler.engine_name} engine")
