"""Sources -> artifacts/problems/."""

from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare import stage
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def prepare(spec: Spec, verifier: Verifier) -> None:
    """Read, check and tokenise the problems."""
    lines = stage.prepare(
        spec.params.data,
        load_tokenizer(spec.base_model),
        verifier.check_problems,
        spec.code.root,
        spec.problems,
        needs_gold=spec.params.verify.is_built_in,
    )
    for line in lines:
        say(line)
