"""The advisor's statistics, on a softmax policy over three arms whose constants are known."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import binom

from rlvr.stages.advantage.baselines import group_advantages
from rlvr.stages.advantage.bias import baseline_bias, measured_bias
from rlvr.stages.advise.best_size import (
    Cost,
    best_size,
    choose_size,
    predicted_error,
    size_interval,
)
from rlvr.stages.advise.constants import Estimate, Moments, estimate_constants, group_moments

CHANCES = np.array([0.5, 0.3, 0.2])
SCORES = np.eye(3) - CHANCES
PAYS = np.array([[1.0, 0, 0], [1, 1, 0], [1, 0, 1]])
CONSTANTS = np.array([0.02591111, 0.0808, 0.19626667])
GRADIENT = (PAYS * CHANCES).mean(0) @ SCORES


def moments(pays, arms):
    arms = list(arms)
    return group_moments(SCORES[arms], pays[arms]) if np.ptp(pays[arms]) else Moments()


def simulate(random, prompts, size, pays=PAYS):
    arms = random.choice(3, (prompts, size), p=CHANCES)
    return [moments(pays[random.integers(len(pays))], each) for each in arms]


def continuous_best(cost):
    sizes = np.linspace(2, 50, 48001)
    return sizes[(predicted_error(CONSTANTS, 1, sizes) * cost.of_group(sizes)).argmin()]


def test_moments_are_the_means_over_distinct_indices():
    random = np.random.default_rng(0)
    scores, rewards = random.normal(size=(6, 5)) + 3, random.normal(size=6)
    h = (scores[:, None] - scores) * (rewards[:, None] - rewards)[..., None] / 2
    indices = list(permutations(range(6), 4))
    found = group_moments(scores, rewards)
    assert found.m2 == pytest.approx(np.mean([h[i, j] @ h[i, j] for i, j, _, _ in indices]))
    assert found.m1 == pytest.approx(np.mean([h[i, j] @ h[i, k] for i, j, k, _ in indices]))
    assert found.m0 == pytest.approx(np.mean([h[i, j] @ h[k, m] for i, j, k, m in indices]))
    assert found.gradient == pytest.approx(np.mean([h[i, j] for i, j, _, _ in indices], axis=0))


def test_the_estimates_average_exactly_to_the_worked_constants():
    # Order within a group does not matter, and all uniform groups are alike.
    outcomes = {}
    for pays, arms in product(PAYS, product(range(3), repeat=4)):
        group = moments(pays, arms)
        key = None if group.gradient is None else (tuple(pays), tuple(sorted(arms)))
        chance = outcomes.get(key, (0, None))[0] + CHANCES[list(arms)].prod() / 3
        outcomes[key] = chance, group
    expected = sum(
        a * b * c * estimate_constants([first, second, third]).constants
        for (a, first), (b, second), (c, third) in product(outcomes.values(), repeat=3)
    )
    assert expected == pytest.approx(CONSTANTS, abs=1e-8)
    exact = Estimate(expected, np.eye(3) * 1e-8, groups=100, mixed=100)
    assert size_interval(exact, Cost()) == pytest.approx((3.7522, 3.7522), rel=0.01)
    assert choose_size(exact, Cost()).best == 4
    assert predicted_error(expected, 1, 4) == pytest.approx(0.06246667, abs=1e-8)


def test_the_jackknife_equals_leaving_each_prompt_out():
    groups = simulate(np.random.default_rng(0), 12, 4)
    without = np.array(
        [estimate_constants(groups[:i] + groups[i + 1 :]).constants for i in range(12)]
    )
    centred = without - without.mean(0)
    assert estimate_constants(groups).covariance == pytest.approx(11 / 12 * centred.T @ centred)


@pytest.mark.slow
@pytest.mark.parametrize(("prompts", "size"), [(16, 16), (64, 4)])
def test_the_interval_covers_the_true_size_at_about_its_stated_rate(prompts, size):
    random = np.random.default_rng(0)
    estimates = [estimate_constants(simulate(random, prompts, size)) for _ in range(400)]
    for cost in Cost(), Cost(prompt=40, response=15):
        truth = continuous_best(cost)
        intervals = [size_interval(estimate, cost) for estimate in estimates]
        covered = np.mean([low <= truth <= (high or np.inf) for low, high in intervals])
        print(f"{prompts} x {size}, {cost}: {covered:.3f}")
        assert 0.92 <= covered <= 0.98  # 95%, give or take three standard errors


@pytest.mark.slow
def test_the_interval_nearly_holds_with_rare_rewards_and_wide_gradients():
    random, prompts, arms, width = np.random.default_rng(0), 100, 30, 60
    pays = (random.random((prompts, arms)) < random.beta(1, 7, (prompts, 1))).astype(float)
    scores = random.normal(size=(prompts, arms, width)) + pays[..., None] / 2
    scores -= scores.mean(1, keepdims=True)  # the arms are equally likely
    exact, gradients = [], []
    for s, r in zip(scores, pays, strict=True):
        h = (s[:, None] - s) * (r[:, None] - r)[..., None] / 2
        gradients.append(h.mean((0, 1)))
        exact.append([(each**2).sum(-1).mean() for each in (h, h.mean(0), gradients[-1])])
    m2, m1, m0 = np.mean(exact, axis=0)
    truth = 1 + np.sqrt(2 * (m2 - 2 * m1 + m0) / np.var(gradients, axis=0).sum())

    def group():
        drawn = random.integers(prompts), random.integers(arms, size=16)
        return group_moments(scores[drawn], pays[drawn]) if np.ptp(pays[drawn]) else Moments()

    estimates = (estimate_constants([group() for _ in range(16)]) for _ in range(400))
    intervals = [size_interval(estimate, Cost()) for estimate in estimates]
    too_large = np.mean([truth < low for low, _ in intervals])
    too_small = np.mean([truth > (high or np.inf) for _, high in intervals])
    print(f"accuracy {pays.mean():.2f}: too large {too_large:.3f}, too small {too_small:.3f}")
    assert too_large + too_small <= 0.1


@pytest.mark.parametrize("budget", [48, 192])
def test_a_sweep_has_its_lowest_error_where_the_formula_says(budget):
    random, trials, errors = np.random.default_rng(0), 20_000, {}
    for size in 2, 3, 4, 6, 8, 12:
        # Every possible group's gradient is computed once, and the trials draw from those.
        counts = [c for c in product(range(size + 1), repeat=2) if sum(c) <= size]
        gradients = np.zeros((3, size + 1, size + 1, 3))
        for prompt, (first, second) in product(range(3), counts):
            arms = np.repeat(range(3), [first, second, size - first - second])
            advantages = group_advantages(PAYS[prompt, arms], "leave_one_out", "none")
            gradients[prompt, first, second] = advantages @ SCORES[arms] / size
        shape = (trials, budget // size)
        drawn = random.multinomial(size, CHANCES, shape)
        steps = gradients[random.integers(3, size=shape), drawn[..., 0], drawn[..., 1]].mean(1)
        errors[size] = ((steps - GRADIENT) ** 2).sum(1).mean()
        predicted = predicted_error(CONSTANTS, budget / size, size)
        assert errors[size] == pytest.approx(predicted, rel=0.03)
    assert min(errors, key=errors.get) == best_size(CONSTANTS, Cost()) == 4


def test_costly_prompts_call_for_larger_groups():
    cost = Cost(prompt=150, response=10)
    assert best_size(CONSTANTS, cost) == round(continuous_best(cost)) > best_size(CONSTANTS, Cost())


def test_the_prompts_asked_for_are_about_enough():
    random, pays = np.random.default_rng(0), np.array([[1.0, 0, 0], [1, 1, 0]])

    def choices(prompts):
        estimates = (estimate_constants(simulate(random, prompts, 4, pays)) for _ in range(30))
        return [choose_size(estimate, Cost()) for estimate in estimates]

    undecided = [choice for choice in choices(24) if choice.best is None]
    assert len(undecided) >= 24
    assert all(choice.prompts_needed > 24 for choice in undecided)
    needed = int(np.median([choice.prompts_needed for choice in undecided]))
    assert sum(choice.best is not None for choice in choices(2 * needed)) >= 15


def test_a_negative_c1_gives_no_size_and_a_lower_bound_on_the_prompts():
    estimate = Estimate(np.array([-0.01, 0.08, 0.2]), np.eye(3) * 0.01**2, groups=16, mixed=12)
    choice = choose_size(estimate, Cost())
    assert (choice.best, choice.high, choice.needs_at_least) == (None, None, True)
    assert choice.low > 2
    assert choice.prompts_needed > 16


def test_groups_without_signal_settle_nothing():
    choice = choose_size(estimate_constants([Moments()] * 5), Cost())
    assert (choice.best, choice.low, choice.high, choice.prompts_needed) == (None, 2, None, None)


@pytest.mark.parametrize(("large", "small"), [(4, 2), (16, 4), (16, 8)])
@pytest.mark.parametrize("p", [0.05, 0.25, 0.9])
def test_the_measured_bias_averages_exactly_to_the_theory(p, large, small):
    biases, mixed = np.array([measured_bias(right, large, small) for right in range(large + 1)]).T
    weights = binom.pmf(range(large + 1), large, p) * mixed
    assert np.average(biases, weights=weights) == pytest.approx(baseline_bias(p, small))


def test_the_bias_has_its_limits_where_no_group_is_mixed():
    assert baseline_bias(np.array([0, 0.5, 1]), 8) == pytest.approx([1 / 8, 0, -1 / 8])
