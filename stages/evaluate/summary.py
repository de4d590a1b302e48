"""From one set's graded samples to its figures."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

from rlvr.stages.advantage.episode_figures import (
    TURN_LIMITS,
    are_episodes,
    are_sound,
    episode_counts,
)
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.evaluate.estimates import estimate, majority, pass_at
from rlvr.stages.evaluate.results import BY_SOURCE, SetResult, Slice
from rlvr.stages.params.evaluate import Sampling
from rlvr.stages.verify.verdict import FAULT

Classes = Callable[[Sequence[str | None], Problem], list[int | None]]
"""Numbers a problem's answers, so that equivalent ones share a number."""

# "wait" counts only as an interjection: in word problems people wait for buses.
SELF_CORRECTION = re.compile(
    r"\bwait\s*[,.!…—]|\bbut wait\b|\bhold on\s*[,.!]"
    r"|\blet(?: me| us|['\u2019]s) (?:check|verify|double[- ]check|try again"
    r"|re-?(?:check|consider|think|calculate|examine|evaluate))\b"
    r"|\bi made (?:a mistake|an error)\b|\bon second thoughts?\b",
    re.IGNORECASE,
)
NO_VALUE = "(none)"


def summarise_set(
    problems: Sequence[Problem],
    rollouts: Batch,
    rewards: Sequence[Reward],
    sampling: Sampling,
    *,
    total: int,
    split_by: Sequence[str],
    classes: Classes | None,
) -> SetResult:
    """A sample with no verdict counts as wrong: leaving it out would reward breaking a verifier."""
    size = sampling.samples
    groups = [rewards[start : start + size] for start in range(0, len(rewards), size)]
    right = [sum(reward.correct for reward in group) for group in groups]
    scores = [count / size for count in right]
    sound, votes = are_sound(rollouts), None
    if classes and size > 2 and all(problem.task != "code" for problem in problems):
        votes = estimate([_vote(*each, classes) for each in zip(problems, groups, strict=True)])
    return SetResult(
        problems=len(problems),
        total=total,
        **sampling._asdict(),
        accuracy=estimate(scores),
        pass_at={k: estimate([pass_at(k, count, size) for count in right]) for k in _ks(size)},
        majority=votes,
        score=fmean(reward.score for reward in rewards),
        length=_mean(compress(rollouts["length"], sound)),
        truncated=_mean(not finished for finished in compress(rollouts["finished"], sound)),
        **_of_episodes(rollouts, sound),
        self_correction=_mean(_corrects_itself(rollouts, n) for n, ok in enumerate(sound) if ok),
        no_verdict=sum(each.status.startswith(FAULT) and not each.correct for each in rewards),
        statuses=Counter(reward.status for reward in rewards),
        splits={name: _slices(each, scores) for name, each in _splits(problems, split_by).items()},
    )


def _mean(values: Iterable[float]) -> float:
    """0 of nothing, as when every episode has a fault."""
    return fmean(list(values) or [0])


def _of_episodes(rollouts: Batch, sound: Sequence[bool]) -> dict[str, Any]:
    if not any(are_episodes(rollouts)):
        return {}
    stops = list(compress(rollouts["stop_reason"], sound))
    return {
        **{name: _mean(counts) for name, counts in episode_counts(rollouts, sound).items()},
        **{name: _mean(stop == limit for stop in stops) for limit, name in TURN_LIMITS.items()},
        "stop_reasons": dict(Counter(rollouts["stop_reason"]).most_common()),
    }


def _corrects_itself(rollouts: Batch, row: int) -> bool:
    """In any of its own turns: a worked example's words, or a tool's, are not the policy's."""
    texts = [rollouts["text"][row]]
    if conversation := rollouts.conversation(row):
        turns = [each for each in conversation.replies if each["role"] == "assistant"]
        texts += [turn.get(key) or "" for turn in turns for key in ("content", "reasoning_content")]
    return any(map(SELF_CORRECTION.search, texts))


def _ks(samples: int) -> list[int]:
    """Powers of two, and all the samples. pass@1 is the accuracy."""
    return sorted({samples, *(2**n for n in range(samples.bit_length()))} - {1})


def _vote(problem: Problem, group: Sequence[Reward], classes: Classes) -> float:
    """Right answers are one candidate, as each equals the gold. No answer is no vote."""
    right = sum(reward.correct for reward in group)
    wrong = [reward.extracted for reward in group if reward.extracted and not reward.correct]
    if not right or right > len(wrong):  # decided without comparing answers, which is slow
        return float(right > 0)
    return majority(right, list(Counter(classes(wrong, problem)).values()))


def _splits(problems: Sequence[Problem], columns: Sequence[str]) -> dict[str, Sequence[object]]:
    """Each problem's value of each thing to split by."""
    sources = [problem.source for problem in problems]
    splits: dict[str, Sequence[object]] = {BY_SOURCE: sources} if len(set(sources)) > 1 else {}
    for column in columns:
        if any(column in problem.columns for problem in problems):
            splits.setdefault(column, [problem.columns.get(column) for problem in problems])
    return splits


def _slices(values: Sequence[object], scores: Sequence[float]) -> list[Slice]:
    by_value = defaultdict(list)
    for value, score in zip(values, scores, strict=True):
        by_value[_label(value)].append(score)
    return [
        Slice(value=value, problems=len(by_value[value]), accuracy=estimate(by_value[value]))
        for value in sorted(by_value, key=_natural_order)
    ]


def _label(value: object) -> str:
    if value is None:
        return NO_VALUE
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _natural_order(label: str) -> str:
    """`Level 2` before `Level 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)
