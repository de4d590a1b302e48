"""The problems of a run's next draw, from what its journal holds."""

from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.draws import Drawn, read_drawn
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.rollout import beliefs_from, chooses
from rlvr.stages.rollout.beliefs import Beliefs, earlier_rewards, formula_digest, read_outcomes
from rlvr.stages.rollout.choosers import chooser
from rlvr.stages.rollout.selection import Knowledge, draw_problems


def next_problems(spec: Spec, files: IterationFiles, draw: int) -> tuple[list[Problem], Drawn]:
    iteration, state, known = files.iteration, spec.state_before(files), None
    params, problems = spec.params.at(iteration), spec.problems_at(iteration)
    if chooses(params):
        asked = {id for earlier in range(draw) for id in files.rollouts(earlier)["problem_id"]}
        choose = chooser(params.rollout, spec.code)
        known = Knowledge(beliefs_before(spec, iteration), choose, asked)
    rows, drawn = draw_problems(
        problems, spec.params, iteration, state.position, state.sources, draw, known
    )
    is_news = drawn.ran_out and not draw
    if is_news and not (iteration > 1 and read_drawn(spec.files(iteration - 1)).ran_out):
        warn(
            f"{round(drawn.retired * len(problems)):,} of {len(problems):,} problems are retired, "
            f"and too few are left for iteration {iteration}. Batches are now filled from all "
            "problems, and one that fails comes back. For the policy as it stands, stop and run "
            "`rlvr publish`; to go on with harder data, `rlvr branch`."
        )
    return problems.at(rows), drawn


def beliefs_before(spec: Spec, iteration: int) -> Beliefs:
    """Every iteration behind the policy that samples this one counts, under this one's settings.

    The fold is kept, so that a run reads each iteration's rewards once.
    """
    params, file = spec.params.at(iteration), spec.train_file(iteration)
    key = (file, params.rollout.memory, beliefs_from(params))
    last = spec.params.sampled_by(iteration)
    if key not in spec.beliefs or spec.beliefs[key].iteration > last:
        spec.beliefs = {key: _first_beliefs(spec, iteration)}
    spec.beliefs[key].catch_up(spec.files, last)
    return spec.beliefs[key]


def _first_beliefs(spec: Spec, iteration: int) -> Beliefs:
    params = spec.params.at(iteration)
    beliefs = Beliefs(spec.train_file(iteration), params.rollout.memory)
    if not (name := beliefs_from(params)):
        return beliefs
    beliefs.observe(read_outcomes(earlier_rewards(name, spec.code.root)))
    if formula_digest(params, spec.code, file_digest) != spec.identity.at(iteration).inputs.formula:
        raise UserError(
            f"The rewards in {name} (rollout.beliefs_from) have changed since this command began. "
            "Name a run that is finished, or a copy."
        )
    if not beliefs.groups.any():
        fault = f"The run in {name} (rollout.beliefs_from) has graded none of these problems."
        if iteration == 1:
            raise UserError(f"{fault} They are matched by id: name a run on the same data.")
        warn(fault)
    return beliefs
