"""An iteration's training samples, and their division into optimiser steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from rlvr.stages.artifacts.samples import Advantage, Rollout


@dataclass(frozen=True)
class Sample:
    group: int
    prompt_ids: list[int]
    token_ids: list[int]
    sampler_logprobs: list[float]
    advantage: float


def training_samples(rollouts: Sequence[Rollout], advantages: Sequence[Advantage]) -> list[Sample]:
    """Masked samples end here, so they are in no denominator."""
    return [
        Sample(row.group, rollout.prompt_ids, rollout.token_ids, rollout.logprobs, row.advantage)
        for rollout, row in zip(rollouts, advantages, strict=True)
        if not row.masked
    ]


def split_by_group(samples: Sequence[Sample], parts: int) -> list[list[Sample]]:
    """At most `parts` runs of whole groups, as even as can be."""
    groups = [list(members) for _, members in groupby(samples, lambda sample: sample.group)]
    runs: list[list[Sample]] = [[] for _ in range(parts)]
    for index, members in enumerate(groups):
        runs[index * parts // len(groups)] += members
    return [run for run in runs if run]


def split_by_tokens(samples: Sequence[Sample], parts: int) -> list[list[Sample]]:
    """Exactly `parts` runs of about equal work. Neighbours, which share a prompt, stay together."""
    sizes = [len(sample.prompt_ids) + len(sample.token_ids) for sample in samples]
    runs: list[list[Sample]] = [[] for _ in range(parts)]
    total = sum(sizes)
    for sample, size, end in zip(samples, sizes, accumulate(sizes), strict=True):
        runs[(2 * end - size) * parts // (2 * total)].append(sample)  # where its middle falls
    return runs
