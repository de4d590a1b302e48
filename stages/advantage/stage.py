"""Advantages for a whole batch: which groups train, and how much each sample counts."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rlvr.stages.advantage.baselines import Formula, group_advantages, user_formula
from rlvr.stages.advantage.hadw import hadw_weights
from rlvr.stages.artifacts.samples import Advantage, Reward
from rlvr.stages.params.settings import Params
from rlvr.stages.user_code import UserCode


def compute_advantages(
    rewards: Sequence[Reward],
    lengths: Sequence[int],
    params: Params,
    anchor: float | None,
    code: UserCode,
) -> list[Advantage]:
    """A row for each sample of every draw. With no anchor there is no HA-DW."""
    hadw, formula = params.advantage.hadw, _formula(params, code)
    trained: dict[int, tuple[float, float]] = {}
    for members in training_groups(rewards, params):
        scores = np.array([rewards[index].score for index in members])
        values = np.array([rewards[index].reward for index in members])
        advantages = formula(values, scores, np.array([lengths[index] for index in members]))
        weights = np.ones_like(advantages)
        if anchor is not None:
            weights = hadw_weights(advantages, scores.mean(), anchor, hadw.scale)
        trained.update(zip(members, zip(advantages * weights, weights, strict=True), strict=True))
    rows = []
    for index, reward in enumerate(rewards):
        advantage, weight = map(float, trained.get(index, (0.0, 1.0)))
        key = (reward.iteration, reward.group, reward.sample)
        rows.append(Advantage(*key, advantage, weight, anchor, masked=index not in trained))
    return rows


def training_groups(rewards: Sequence[Reward], params: Params) -> list[list[int]]:
    """For each group that trains, the indices of its samples that have a verdict."""
    graded = (index for index, reward in enumerate(rewards) if not reward.masked)
    groups = [list(members) for _, members in groupby(graded, lambda index: rewards[index].group)]
    if params.method.dynamic_sampling:
        groups = [members for members in groups if len({rewards[i].score for i in members}) > 1]
    return groups[: params.rollout.prompts]


def needs_another_draw(rewards: Sequence[Reward], draws: int, params: Params) -> bool:
    if not params.method.dynamic_sampling or draws >= params.advantage.max_draws:
        return False
    return len(training_groups(rewards, params)) < params.rollout.prompts


def _formula(params: Params, code: UserCode) -> Formula:
    if params.advantage.function:
        return user_formula(params.advantage.function, code)
    method = params.method
    return lambda rewards, *_: group_advantages(rewards, method.baseline, method.scaling)
