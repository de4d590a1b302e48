"""Problems -> artifacts/pilot/audit.json."""

from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say
from rlvr.stages.audit.result import FILE, Audit
from rlvr.stages.audit.stage import audit_problems, sample_places
from rlvr.stages.errors import UserError
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def audit(spec: Spec, verifier: Verifier) -> None:
    """Try cheap cheats on the training problems. What they break does not end the run."""
    problems = spec.train_problems
    try:
        sample = problems.at(sample_places(len(problems)))
        found = audit_problems(sample, verifier, spec.params.rollout.environment)
    except UserError as error:
        found = Audit(notes=[f"It broke off: {str(error)!r}"])
    found.fingerprint = spec.identity.rewards(problems.fingerprint)
    found.write(spec.files(None).folder / FILE)
    for line in found.lines():
        say(line)
