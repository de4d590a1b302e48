"""An iteration's training samples, and their division into optimizer steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rlvr.stages.artifacts.batch import Batch, Ids, Logprobs, Mask

PROBE_TOKENS = 64
"""Over this many tokens, rounding errors in the log-probs average out."""


@dataclass(frozen=True)
class Sample:
    group: int
    prompt_ids: Ids
    token_ids: Ids
    sampler_logprobs: Logprobs
    loss_mask: Mask
    advantage: float

    @property
    def length(self) -> int:
        return int(np.count_nonzero(self.loss_mask))


@dataclass(frozen=True)
class TrainingBatch:
    """What a learner is given. For a worker in another process that is paths and row numbers."""

    rollouts: Batch
    advantages: dict[int, float]
    """By row. Masked samples are absent, so they are in no denominator."""
    mismatch_weights: bool = False
    lags: bool = False
    """An older policy drew them, so their log-probs are not to agree with the learner's."""

    def samples(self) -> list[Sample]:
        return [_sample(self.rollouts, *each) for each in self.advantages.items()]

    def probe_samples(self) -> list[Sample]:
        return probe_samples(self.rollouts)


def probe_samples(rollouts: Batch) -> list[Sample]:
    """The first few, to compare sampler and learner on where no update does."""
    lengths = rollouts["length"]  # an episode whose environment broke may have none
    rows = enumerate(accumulate(lengths[:-1], initial=0))
    return [_sample(rollouts, n, 1.0) for n, before in rows if before < PROBE_TOKENS and lengths[n]]


def _sample(rollouts: Batch, row: int, advantage: float) -> Sample:
    names = ("group", "prompt_ids", "token_ids", "logprobs", "loss_mask")
    group, prompt, tokens, logprobs, mask = (rollouts[name][row] for name in names)
    return Sample(group, prompt, tokens, logprobs, mask, advantage)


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
