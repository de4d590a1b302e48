"""Rewards -> advantages."""

from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.advantage.stage import compute_advantages
from rlvr.stages.advantage.summary import signal_advice, summarise, truncation_advice
from rlvr.stages.artifacts.fingerprint import digest, file_digest
from rlvr.stages.artifacts.samples import read_rewards, read_rollouts, write_advantages
from rlvr.stages.artifacts.tables import is_current, read_header
from rlvr.stages.errors import UserError


@stage_flow
def advantage(workspace: Path, iteration: int | None = None) -> None:
    """Turn the rewards of an iteration's draws into advantages; with no iteration, the pilot's."""
    with opened(workspace) as run:
        files, params, history = run.files(iteration), run.params, []
        rollouts, rewards = (
            files.read("rollouts", read_rollouts),
            files.read("rewards", read_rewards),
        )
        if len(rewards) != len(rollouts):
            raise UserError(
                f"Iteration {files.iteration} has unscored rollouts: run `rlvr verify`."
            )
        if files.iteration > 1:  # the anchor's state passes from file to file
            history = read_header(run.files(files.iteration - 1).table("advantages"))["history"]
        rules = [params.algorithm, params.advantage.model_dump(exclude_defaults=True)]
        sources = [file_digest(path) for path in files.draws("rewards")]
        fingerprint = digest(
            [sources, history, rules, run.workspace.stamps["advantage"]["formula"]]
        )
        if iteration is not None and is_current(files.table("advantages"), fingerprint):
            return
        lengths = [len(rollout.token_ids) for rollout in rollouts]
        rows, history = compute_advantages(
            rewards, lengths, params, history, run.workspace.user_files
        )
        write_advantages(files.table("advantages"), rows, fingerprint, history=history)
        if iteration is None:
            _describe_pilot(summarise(rollouts, rewards, rows), params.rollout.max_tokens)


def _describe_pilot(summary: dict[str, float], max_tokens: int) -> None:
    say(
        f"pilot: accuracy {summary.get('accuracy', 0):.2f}, {summary['signal']:.0%} of groups have "
        f"signal, {summary['truncated']:.0%} of responses are truncated"
    )
    warn(signal_advice(summary) or truncation_advice(summary, max_tokens))
