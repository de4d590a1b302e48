"""Sources -> artifacts/problems/."""

import os
from contextlib import ExitStack

from rlvr.flows.run import rereading
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.errors import UserError
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare import stage
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def prepare(spec: Spec, verifier: Verifier) -> None:
    """Read, check and tokenise the problems."""
    with ExitStack() as verifiers:
        later = []
        for after, phase in spec.params.later_data().items():
            check = verifiers.enter_context(Verifier(phase.verify, spec.code)).check_problems
            needs = (phase.verify.is_built_in, phase.rollout.sets_the_task)
            later.append(stage.Later(after, phase.data.train, check, *needs))
        lines = stage.prepare(
            spec.params.data,
            load_tokenizer(spec.base_model),
            verifier.check_problems,
            spec.code.root,
            spec.problems,
            needs_gold=spec.params.verify.is_built_in,
            plays=spec.params.rollout.sets_the_task,
            later=later,
            code=spec.code,
        )
    for line in lines:
        say(line)
    _tell_of_other_problems(spec)


def _tell_of_other_problems(spec: Spec) -> None:
    """A pipeline stops here, before DVC deletes anything of a run on the former problems."""
    change, kept = rereading.note_reading(spec), rereading.run_on_former_problems(spec)
    if not kept or spec.params.train.on_software_change == "restart":
        warn(change)
    elif "DVC_STAGE" in os.environ:
        raise UserError(rereading.refusal(spec, kept))
    else:
        warn(rereading.refusal(spec, kept))
