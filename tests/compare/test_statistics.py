import numpy as np
import pytest
from scipy import stats

from rlvr.stages.compare.differences import differences, margin


def simulate(rng, gains, *, seed_spread, problem_spread=0.0, problems=200, seeds=3, sets=1):
    """Four samples a problem. A run's luck moves all its problems; a variant suits some of them."""
    results = {f"variant {index}": {} for index in range(len(gains))}
    ids = [str(problem) for problem in range(problems)]
    difficulty = rng.uniform(0.25, 0.6, (sets, problems))
    for by_seed, gain in zip(results.values(), gains, strict=True):
        suits = rng.normal(0, problem_spread, (sets, problems))
        for seed in range(seeds):
            chance = difficulty + gain + suits + rng.normal(0, seed_spread, (sets, 1))
            scores = rng.binomial(4, chance.clip(0, 1)) / 4
            by_seed[seed] = {
                f"set {n}": dict(zip(ids, row, strict=True))
                for n, row in enumerate(scores.tolist())
            }
    return results


def claims(gains, trials=1000, **noise):
    rng = np.random.default_rng(0)
    return [
        [each.verdict for each in differences(simulate(rng, gains, **noise))] for _ in range(trials)
    ]


@pytest.mark.parametrize(
    "noise",
    [
        {"seed_spread": 0.1},
        {"seed_spread": 0.03},
        {"seed_spread": 0.03, "problem_spread": 0.15},
        {"seed_spread": 0.0, "problem_spread": 0.2},
        {"seed_spread": 0.1, "sets": 3},
    ],
    ids=str,
)
def test_equal_variants_are_rarely_said_to_differ(noise):
    verdicts = claims([0, 0, 0], problems=32, **noise)
    share = np.mean([set(each) != {"no detectable difference"} for each in verdicts])
    print(f"false claims: {share:.1%}")
    assert share <= 0.05 + 2 * (0.05 * 0.95 / len(verdicts)) ** 0.5  # the simulation's own error


@pytest.mark.parametrize(("gains", "seeds"), [([0, 0.15], 3), ([0, 0.2, 0], 3), ([0, 0.08, 0], 6)])
def test_a_true_gain_is_usually_found(gains, seeds):
    verdicts = claims(gains, trials=500, seed_spread=0.02, seeds=seeds)
    share = np.mean([each[0] == "better than variant 0" for each in verdicts])
    print(f"found: {share:.1%}")
    assert share >= 0.8


def test_with_seed_variation_alone_the_interval_is_students():
    by_seed = np.array([0.02, 0.05, 0.11])
    low, high = stats.ttest_1samp(by_seed, 0).confidence_interval(0.95)
    assert margin(np.tile(by_seed[:, None], 40), 0.05) == pytest.approx((high - low) / 2)


def test_with_problem_variation_alone_the_interval_is_students():
    by_problem = np.linspace(-0.5, 1, 20)
    low, high = stats.ttest_1samp(by_problem, 0).confidence_interval(0.95)
    assert margin(np.tile(by_problem, (3, 1)), 0.05) == pytest.approx((high - low) / 2)


def test_more_comparisons_widen_each_interval():
    results = simulate(np.random.default_rng(1), [0, 0, 0], seed_spread=0.03)
    low, high = differences(dict(list(results.items())[:2]))[0].interval
    lower, higher = differences(results)[0].interval
    assert lower < low < high < higher


def test_one_seed_supports_no_claim_however_large_the_gap():
    scores = {"a": {0: {"set": {"p": 0, "q": 0}}}, "b": {0: {"set": {"p": 1, "q": 1}}}}
    (only,) = differences(scores)
    assert (only.mean, only.interval, only.verdict) == (1, None, "one seed supports no claim")


def test_pairs_are_made_by_seed_and_problem_and_not_by_position():
    results = {
        "a": {n: {"set": {"p": 1.0, "q": n / 4, "only here": 1.0}} for n in (0, 1, 2)},
        "b": {n: {"set": {"q": n / 4 - 0.25, "p": 0.75}} for n in (3, 2, 1)},
        "failed": {},
    }
    (only,) = differences(results)
    assert (only.by_seed, only.problems) == ({1: -0.25, 2: -0.25}, 2)
    assert only.verdict == "worse than a"
