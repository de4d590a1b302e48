"""The three constants of the leave-one-out gradient's error, estimated without bias.

    MSE(B, G) = c1 / B + c2 / (B G) + c3 / (B G (G - 1))        for B prompts of G responses

With s_i the gradient of response i's summed log-prob, a prompt's gradient is the mean over pairs of
h_ij = (s_i - s_j)(r_i - r_j) / 2, and the constants follow from mean inner products of the h_ij.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import perm

import numpy as np

from rlvr.stages.advantage.bias import Floats

SMALLEST_GROUP = 4
"""m0 needs two pairs that share no response."""


@dataclass(frozen=True)
class Moments:
    """One group's mean inner products of two h_ij that share 2, 1 and 0 responses."""

    m2: float = 0.0
    m1: float = 0.0
    m0: float = 0.0
    gradient: Floats | None = None
    """The prompt's gradient. None where the rewards are all equal, so that every h_ij is 0."""


@dataclass(frozen=True)
class Estimate:
    constants: Floats
    """c1, c2 and c3."""
    covariance: Floats
    """Their 3 x 3 covariance matrix, by the jackknife over prompts."""
    groups: int
    mixed: int
    """The number of groups whose rewards are not all equal."""

    def standard_error(self, weights: Floats) -> Floats:
        """The standard error of `constants @ weights`, where `weights` is [3, n]."""
        return np.asarray(np.sqrt((self.covariance @ weights * weights).sum(0).clip(min=0)))


def group_moments(scores: Floats, rewards: Floats) -> Moments:
    """`scores` is [responses, width]: each s_i, or a sketch that keeps their inner products."""
    size = len(rewards)
    scores, rewards = scores - scores.mean(0), rewards - rewards.mean()
    gram = scores @ scores.T
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    share_two = float((distances * np.subtract.outer(rewards, rewards) ** 2).sum()) / 4
    # The sum over j of h_ij is rows[i] @ scores, since both factors are centred.
    rows = (size * np.diag(rewards) + rewards) / 2
    share_one = float((rows @ gram * rows).sum()) - share_two
    total = rows.sum(0)
    share_none = float(total @ gram @ total) - 4 * share_one - 2 * share_two
    pairs = perm(size, 2)
    m2, m1, m0 = share_two / pairs, share_one / perm(size, 3), share_none / perm(size, 4)
    return Moments(m2, m1, m0, total @ scores / pairs)


def estimate_constants(groups: Sequence[Moments]) -> Estimate:
    """Needs three or more groups, whose prompts were drawn independently."""
    count = len(groups)
    within = np.array([[group.m2, group.m1, group.m0] for group in groups])
    gradients = [group.gradient for group in groups]
    total = sum(gradient for gradient in gradients if gradient is not None)
    across = np.array([0.0 if each is None else each @ (total - each) for each in gradients])
    constants = _constants(within.mean(0), across.sum() / perm(count, 2))
    # Not a bootstrap: that would take two copies of one group for two different prompts.
    jackknife = _constants(
        (within.sum(0) - within).T / (count - 1), (across.sum() - 2 * across) / perm(count - 1, 2)
    )
    covariance = (count - 1) * np.cov(jackknife, bias=True)
    return Estimate(constants, covariance, count, sum(each is not None for each in gradients))


def _constants(within: Floats, across: float | Floats) -> Floats:
    m2, m1, m0 = within
    return np.array([m0 - across, 4 * (m1 - m0), 2 * (m2 - 2 * m1 + m0)])
