"""Rollouts in, rewards out.

reward = task + format_weight * format + length + the sum of weight * each user reward

An environment's summed reward is the task's, unless the user has a verifier.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.verify.think import has_think_format
from rlvr.stages.verify.user_functions import fault
from rlvr.stages.verify.verdict import FAULT, Attempt, Sampled, Verdict
from rlvr.stages.verify.verifier import Verifier

MOST_WARNINGS = 5
LARGEST_REWARD = 1e100
"""Advantages add rewards up and square them, which must not overflow."""


@dataclass(frozen=True)
class Scored:
    verdict: Verdict
    parts: dict[str, float]
    """Each term of the reward before its weight. One that does not apply is absent."""

    def reward(self, params: VerifyParams) -> float:
        weights = params.weights()
        return math.fsum(weights[name] * value for name, value in self.parts.items())


def score_rollouts(
    rollouts: Batch, problems: Sequence[Problem], verifier: Verifier, max_tokens: int
) -> list[Reward]:
    """`problems[i]` is the problem that row i answers."""
    params = verifier.params
    attempts = [Sampled.of(problems[row], rollouts, row) for row in range(len(rollouts))]
    paid = [_paid(attempt, verifier) for attempt in attempts]
    settled = [_without_grading(a, own, params) for a, own in zip(attempts, paid, strict=True)]
    graded = iter(verifier.grade([a for a, v in zip(attempts, settled, strict=True) if not v]))
    verdicts = [verdict or next(graded) for verdict in settled]
    scored = {row: Scored(verdict, {"task": 0.0}) for row, verdict in enumerate(verdicts)}
    whole = [row for row, broke in enumerate(rollouts["fault"]) if not broke]
    added = add_rewards([attempts[n] for n in whole], [verdicts[n] for n in whole], verifier)
    for row, each in zip(whole, added, strict=True):
        task = paid[row]
        scored[row] = each if task is None else replace(each, parts=each.parts | {"task": task})
    return [_reward(rollouts, row, each, params, max_tokens) for row, each in scored.items()]


def begin_scoring(rollouts: Batch, problems: Sequence[Problem], verifier: Verifier) -> None:
    """Make in the background the calls that `score_rollouts` will need for these whole groups."""
    params = verifier.params
    attempts = [Sampled.of(problems[row], rollouts, row) for row in range(len(rollouts))]
    verifier.begin([a for a in attempts if not _without_grading(a, _paid(a, verifier), params)])
    for reward in params.rewards.values():
        verifier.functions.begin(reward, [each for each in attempts if not each.column("fault")])


def _paid(attempt: Sampled, verifier: Verifier) -> float | None:
    """The environment's reward, where that is the task's."""
    reward: float | None = attempt.column("environment_reward")
    return reward if reward is not None and verifier.is_built_in(attempt.problem) else None


def _without_grading(attempt: Sampled, paid: float | None, params: VerifyParams) -> Verdict | None:
    if broke := attempt.column("fault"):
        return Verdict.of(FAULT + broke)
    if paid is not None:
        score = min(1.0, max(0.0, round(paid, 12)))  # ten steps of 0.1 are a full score
        return Verdict(score == 1, score, "correct" if score == 1 else "wrong")
    is_cut = not attempt.column("finished") and params.truncated != "grade"
    return Verdict.of("truncated") if is_cut else None


def add_rewards(
    attempts: Sequence[Attempt], verdicts: Sequence[Verdict], verifier: Verifier
) -> list[Scored]:
    """The terms that depend on the text alone: the task's, the format's and the user's."""
    verdicts = list(verdicts)
    parts = [{"task": verdict.score} for verdict in verdicts]
    if verifier.params.format_weight:
        for terms, (problem, response) in zip(parts, attempts, strict=True):
            terms["format"] = float(has_think_format(problem, response))
    for name, reward in verifier.params.rewards.items():
        for index, (value, logged) in enumerate(verifier.functions.answers(reward, attempts)):
            verdicts[index] = verdicts[index].logging(name, logged)
            if value is None:
                continue
            if (
                not isinstance(value, str)
                and abs(value) * max(1, abs(reward.weight)) > LARGEST_REWARD
            ):
                value = fault(reward.function, f"gave a reward beyond {LARGEST_REWARD:g}")
            if not isinstance(value, str):
                parts[index][name] = value
            elif not verdicts[index].faulty:
                verdicts[index] = replace(verdicts[index], status=value)
    return [Scored(*pair) for pair in zip(verdicts, parts, strict=True)]


def length_penalty(length: int, max_tokens: int, buffer: int) -> float:
    """DAPO's: 0 up to `max_tokens - buffer` tokens, then falling linearly to -1 at `max_tokens`."""
    return max(-1.0, min(0.0, (max_tokens - buffer - length) / buffer))


def clipping_warning(rewards: Sequence[Reward]) -> str | None:
    if all(abs(each.parts["task"] - each.score) < 1e-9 for each in rewards):
        return None
    return (
        "An environment's summed reward lies outside 0 to 1. It trains as it is, but accuracy and "
        "HA-DW use it clipped to that range."
    )


def fault_warnings(rewards: Sequence[Reward | Verdict]) -> list[str]:
    """A sentence for each way in which a verifier or a reward broke, the commonest first."""
    faults = Counter(reward.status for reward in rewards if reward.status.startswith(FAULT))
    common = faults.most_common(MOST_WARNINGS)
    warnings = [
        f"{status.removeprefix(FAULT)}. That left {count} of {len(rewards)} responses "
        "without a reward; they are masked, not counted as wrong."
        for status, count in common
    ]
    if others := faults.total() - sum(count for _, count in common):
        warnings.append(f"{others} more responses met other faults; their status says which.")
    return warnings


def _reward(
    rollouts: Batch, row: int, scored: Scored, params: VerifyParams, max_tokens: int
) -> Reward:
    if params.length_buffer:
        penalty = length_penalty(rollouts["length"][row], max_tokens, params.length_buffer)
        scored = replace(scored, parts=scored.parts | {"length": penalty})
    verdict = scored.verdict
    masked = verdict.faulty or (not rollouts["finished"][row] and params.truncated == "mask")
    return Reward(
        **{name: rollouts[name][row] for name in ("iteration", "group", "sample", "problem_id")},
        correct=verdict.correct,
        score=verdict.score,
        reward=0.0 if masked else scored.reward(params),
        status=verdict.status,
        extracted=verdict.extracted,
        masked=masked,
        parts=scored.parts,
        logged=verdict.logged,
    )
