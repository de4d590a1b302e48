"""Sources -> artifacts/problems/."""

from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare import stage


@stage_flow
def prepare(workspace: Path) -> None:
    """Read, check and tokenise the problems."""
    with opened(workspace) as run:
        lines = stage.prepare(
            run.params.data,
            load_tokenizer(run.workspace.base_model),
            run.verifier.check_problems,
            run.workspace.user_files,
            run.workspace.problems,
            needs_gold=run.params.verify.is_built_in,
        )
    for line in lines:
        say(line)
