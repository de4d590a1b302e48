"""From scored rollouts to advice."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import numpy as np

from rlvr.stages.advantage.bias import Floats, baseline_bias, measured_bias
from rlvr.stages.advise.best_size import Choice, Cost, choose_size
from rlvr.stages.advise.constants import (
    SMALLEST_GROUP,
    Estimate,
    Moments,
    estimate_constants,
    group_moments,
)
from rlvr.stages.artifacts.batch import Batch, Rollout
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.artifacts.problems import Problem, ProblemSet
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.errors import UserError

FEWEST_GROUPS = 3
"""The jackknife leaves one out, and needs a pair to remain."""

Group = list[tuple[Rollout, Reward]]


@dataclass(frozen=True)
class BiasPoint:
    pass_rate: float
    prompts: int
    measured: float
    theory: float
    mixed: float
    """The share of small groups that are mixed."""


@dataclass(frozen=True)
class Advice:
    estimate: Estimate
    accuracy: float
    lengths: Cost
    """The mean tokens of a prompt and of a response."""
    per_sample: Choice
    per_token: Choice
    bias_group_size: int
    bias: list[BiasPoint]


def draw_problems(problems: ProblemSet, count: int, seed: int) -> list[Problem]:
    """With replacement: the estimates assume independent draws, however small the set is."""
    random = np.random.default_rng(derive_seed(seed, "advise", "problems"))
    return problems.at(random.integers(len(problems), size=count).tolist())


def usable_groups(rollouts: Batch, rewards: Sequence[Reward]) -> list[Group]:
    """Without masked samples, and without the groups which that leaves too small."""
    graded = (pair for pair in zip(rollouts, rewards, strict=True) if not pair[1].masked)
    groups = [list(members) for _, members in groupby(graded, lambda pair: pair[0].group)]
    groups = [group for group in groups if len(group) >= SMALLEST_GROUP]
    if len(groups) < FEWEST_GROUPS:
        raise UserError(
            f"Too many samples are masked: {len(groups)} groups have {SMALLEST_GROUP} with a "
            f"reward, and {FEWEST_GROUPS} are needed. Raise rollout.max_tokens if they were "
            "truncated; otherwise mend the verifier or reward that failed."
        )
    return groups


def responses_to_sketch(group: Group) -> dict[tuple[int, ...], Rollout]:
    """One of each distinct response, and none where the rewards are all equal."""
    if len({reward.reward for _, reward in group}) == 1:
        return {}
    return {tuple(rollout.token_ids): rollout for rollout, _ in group}


def advise(groups: Sequence[Group], sketch: Callable[[Rollout], Floats], group_size: int) -> Advice:
    """`group_size` is the one in training, at which the baseline's bias is measured if it fits."""
    estimate = estimate_constants([_moments(group, sketch) for group in groups])
    lengths = Cost(
        prompt=fmean(len(group[0][0].prompt_ids) for group in groups),
        response=fmean(len(rollout.token_ids) for group in groups for rollout, _ in group),
    )
    small = min(group_size, max(map(len, groups)) // 2)
    return Advice(
        estimate=estimate,
        accuracy=fmean(reward.score for group in groups for _, reward in group),
        lengths=lengths,
        per_sample=choose_size(estimate, Cost()),
        per_token=choose_size(estimate, lengths),
        bias_group_size=small,
        bias=_bias_points(groups, small),
    )


def _moments(group: Group, sketch: Callable[[Rollout], Floats]) -> Moments:
    sketches = {tokens: sketch(rollout) for tokens, rollout in responses_to_sketch(group).items()}
    if not sketches:
        return Moments()
    scores = np.array([sketches[tuple(rollout.token_ids)] for rollout, _ in group])
    return group_moments(scores, np.array([reward.reward for _, reward in group]))


def _bias_points(groups: Sequence[Group], small: int) -> list[BiasPoint]:
    outcomes = Counter((sum(reward.correct for _, reward in group), len(group)) for group in groups)
    points = []
    for (right, large), prompts in outcomes.items():
        if 0 < right < large and large > small:
            measured, mixed = measured_bias(right, large, small)
            rate = right / large
            points.append(BiasPoint(rate, prompts, measured, baseline_bias(rate, small), mixed))
    return sorted(points, key=lambda point: point.pass_rate)
