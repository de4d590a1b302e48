from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from rlvr.stages.evaluate.estimates import estimate, majority, pass_at


@pytest.mark.parametrize("k", range(1, 7))
def test_pass_at_k_is_the_share_of_subsets_with_a_right_answer(k):
    for right in range(7):
        samples = [True] * right + [False] * (6 - right)
        assert pass_at(k, right, 6) == pytest.approx(fmean(map(any, combinations(samples, k))))


@pytest.mark.parametrize(
    ("right", "wrong", "chance"),
    [(3, [2, 2], 1), (2, [3], 0), (2, [2, 1], 1 / 2), (1, [1, 1], 1 / 3), (0, [], 0), (1, [], 1)],
)
def test_a_tied_vote_is_shared(right, wrong, chance):
    assert majority(right, wrong) == chance


@pytest.mark.parametrize("right", [1, 9, 29])
def test_with_one_sample_a_problem_the_interval_is_jeffreys(right):
    from scipy.special import betaincinv

    found = estimate([1.0] * right + [0.0] * (30 - right))
    expected = betaincinv(right + 0.5, 30 - right + 0.5, [0.025, 0.975])
    assert [found.low, found.high] == pytest.approx(expected, abs=0.01)


def test_none_right_of_thirty_is_not_certainty():
    value, low, high = estimate([0.0] * 30)
    assert value == low == 0
    assert 0.06 < high < 0.12


def coverage(shape, problems, samples, trials):
    """Problems differ in their pass rates, so one problem's samples agree."""
    rng, truth = np.random.default_rng(1), shape[0] / sum(shape)
    scores = rng.binomial(samples, rng.beta(*shape, (trials, problems))) / samples
    return fmean(low <= truth <= high for _, low, high in map(estimate, scores))


@pytest.mark.parametrize("shape", [(0.3, 0.3), (0.1, 0.9)])
def test_intervals_cover_the_truth_although_samples_of_a_problem_agree(shape):
    assert 0.92 <= coverage(shape, problems=30, samples=16, trials=300) <= 0.99
