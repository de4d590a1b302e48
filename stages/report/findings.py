"""What went wrong in a run, in plain words and with the setting to change."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from rlvr.stages.advantage.episode_figures import TURN_LIMITS, turn_limit
from rlvr.stages.audit.result import Audit
from rlvr.stages.evaluate.wording import (
    OFTEN_TRUNCATED,
    no_verdict_warning,
    truncation_warning,
    with_interval,
)
from rlvr.stages.params.changes import DATA
from rlvr.stages.params.dotted import is_within
from rlvr.stages.report.published import StoredRun
from rlvr.stages.verify.verdict import FAULT

LOW_SIGNAL = 0.25
"""Warn when a smaller share of groups has signal, or this share of iterations has none."""
LOW_ENTROPY = 0.2
"""Warn when entropy falls below this fraction of the first iteration's."""
MOSTLY_RETIRED = 0.9
MAX_MISMATCH = {"float32": 0.005, "bfloat16": 0.05}
"""Warn when the sampler's and the trainer's log-probs disagree by more than this per token.
It is half the default of train.max_mismatch, which stops the run."""


class Finding(NamedTuple):
    topic: str
    text: str


def findings(run: StoredRun, statuses: Counter[str], audit: Audit | None = None) -> list[Finding]:
    regraded = any(is_within(key, "verify", DATA) for each in run.history for key in each.set)
    audited = "Audit of the data and rewards that the run began with" if regraded else "Audit"
    found = [
        *((audited, text) for text in (audit.warnings() if audit else ())),
        *(("Accuracy fell", text) for text in _regressions(run)),
        ("No signal", _signal(run)),
        ("Retired problems", _retired(run)),
        ("Truncation", _truncation(run)),
        ("Entropy collapse", _entropy(run)),
        ("Mismatch", _mismatch(run)),
        ("Verifier faults", _faults(statuses, any(run.curve("environment_faults").values()))),
    ]
    for policy, evaluation in {"Base model": run.base, "Trained policy": run.trained}.items():
        for name, result in evaluation.sets.items():
            found.append((policy, no_verdict_warning(name, result)))
            found.append((policy, truncation_warning(name, result, "evaluate.max_tokens")))
    return [Finding(topic, text) for topic, text in found if text]


def _late_mean(run: StoredRun, name: str) -> float | None:
    """The mean over the last quarter of the run: one iteration is too noisy."""
    values = [value for n, value in run.curve(name).items() if n > run.last * 3 // 4]
    return fmean(values) if values else None


def _regressions(run: StoredRun) -> Iterator[str]:
    for name, change in run.changes.items():
        if change.high < 0:
            yield (
                f"On {name} it changed by {with_interval(change, '+')}. Lower "
                "update.learning_rate, and see in the groups below what was rewarded."
            )


def _signal(run: StoredRun) -> str | None:
    signal, accuracy = _late_mean(run, "signal") or 0, _late_mean(run, "accuracy")
    accuracy = _late_mean(run, "chosen_accuracy") if accuracy is None else accuracy
    idle = sum(not share for share in run.curve("signal").values())
    if signal >= LOW_SIGNAL and idle < LOW_SIGNAL * run.last:
        return None
    if signal >= LOW_SIGNAL:
        cause = "Raise rollout.prompts or rollout.group_size."
    elif accuracy is None:
        cause = "Every sample was masked: see the verifier's statuses."
    elif accuracy < 0.5:
        cause = "The problems are too hard: raise rollout.group_size, or take easier data."
    else:
        cause = "The problems are too easy by now: stop earlier, or take harder data."
    return (
        f"A group whose rewards are all equal has no signal. {idle} of {run.last} iterations "
        f"had only such groups, and towards the end they were {1 - signal:.0%} of all. {cause}"
    )


def _retired(run: StoredRun) -> str | None:
    share = run.curve("retired").get(run.last, 0)
    if share < MOSTLY_RETIRED:
        return None
    return (
        f"By the end, {share:.0%} of the problems were retired, so few were left to learn from. "
        "Stop earlier, or take harder data."
    )


def _truncation(run: StoredRun) -> str | None:
    share = _late_mean(run, "truncated") or 0
    if share < OFTEN_TRUNCATED:
        return None
    stopped = {name: _late_mean(run, name) or 0 for name in TURN_LIMITS.values()}
    if limit := turn_limit(stopped | {"truncated": share}):
        return (
            f"Towards the end, {share:.0%} of training responses were cut off, most often by "
            f"{limit}. For a new run, raise {limit}."
        )
    return (
        f"Towards the end, {share:.0%} of training responses were cut off at "
        f"{run.latest_settings['rollout.max_tokens']:,} tokens. Raise rollout.max_tokens."
    )


def _entropy(run: StoredRun) -> str | None:
    first, late = run.curve("entropy").get(1), _late_mean(run, "entropy")
    if not first or late is None or late >= LOW_ENTROPY * first:
        return None
    return (
        f"Entropy fell from {first:.2f} to {late:.2f} nats per token, so the policy explores "
        "little. If the task is not yet solved, lower update.learning_rate, or set update.kl."
    )


def _mismatch(run: StoredRun) -> str | None:
    """Under a lag they differ on purpose, and the engine is checked as it samples."""
    curve = run.curve("mismatch")
    curve = {n: curve[n] for n in curve if n == 1 or not run.settings_at(n).get("rollout.lag")}
    precision = run.record.get("machine", {}).get("precision")
    worst = max(curve, key=curve.__getitem__, default=None)
    if worst is None or curve[worst] <= MAX_MISMATCH.get(precision, max(MAX_MISMATCH.values())):
        return None
    return (
        f"In iteration {worst} the sampler's and the trainer's log-probs disagreed by "
        f"{curve[worst]:.3g} per token, which biases the gradient. Set update.mismatch_weights, or "
        "try model.precision: fp32 or rollout.engine: torch."
    )


def _faults(statuses: Counter[str], has_environment_faults: bool) -> str | None:
    faults = sum(count for status, count in statuses.items() if status.startswith(FAULT))
    if not faults:
        return None
    failed = "an environment, a verifier" if has_environment_faults else "a verifier"
    return (
        f"{faults:,} of {statuses.total():,} training responses were left out, because {failed} "
        "or a reward function failed. The statuses below say how."
    )
