"""Rewards -> advantages."""

from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.advantage.stage import compute_advantages
from rlvr.stages.advantage.summary import pilot_line, signal_advice, summarise, truncation_advice
from rlvr.stages.artifacts.draws import read_drawn
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.samples import read_rewards, write_advantages
from rlvr.stages.errors import UserError


@stage_flow
def advantage(spec: Spec, files: IterationFiles) -> None:
    """Turn the rewards of an iteration's draws into advantages, and store the state after it."""
    params, rollouts = spec.params.at(files.iteration), files.rollouts()
    rewards = files.read("rewards", read_rewards)
    if len(rewards) != len(rollouts):
        raise UserError(f"Iteration {files.iteration} has unscored rollouts: run `rlvr verify`.")
    before, sources = spec.state_before(files), list(map(file_digest, files.draws("rewards")))
    fingerprint = spec.identity.advantages(sources, before.stored(), files.iteration)
    if files.keeps("advantages", fingerprint):
        return
    drawn = read_drawn(files)
    state, anchor = before.after(rewards, params, drawn)
    rows = compute_advantages(rewards, rollouts, params, anchor, spec.code)
    write_advantages(files.table("advantages"), rows, fingerprint, **state.stored())
    if files.is_pilot:
        _describe_pilot(summarise(rollouts, rewards, rows, drawn), params.rollout.max_tokens)


def _describe_pilot(summary: dict[str, float], max_tokens: int) -> None:
    say(pilot_line(summary))
    warn(signal_advice(summary) or truncation_advice(summary, max_tokens))
