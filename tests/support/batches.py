"""Rollouts and samples from plain lists, and back."""

import numpy as np

from rlvr.stages.artifacts.batch import Batch, Rollout
from rlvr.stages.update.batch import Sample, TrainingBatch


def _arrays(prompt, tokens, logprobs, mask):
    mask = [True] * len(tokens) if mask is None else mask
    kinds = (np.int32, np.int32, np.float32, bool)
    return map(np.array, (prompt, tokens, logprobs, mask), kinds)


def rollout_of(
    iteration, group, sample, problem_id, prompt, tokens, logprobs, text, finished, mask=None
):
    *arrays, mask = _arrays(prompt, tokens, logprobs, mask)
    return Rollout(iteration, group, sample, problem_id, *arrays, text, finished, mask)


def sample_of(group, prompt, tokens, logprobs, advantage, mask=None):
    return Sample(group, *_arrays(prompt, tokens, logprobs, mask), advantage)


def learn(worker, samples, probe=None, mismatch_weights=False):
    """One iteration, after which the worker samples the new version. `probe` is a masked row."""
    rows = [*filter(None, [probe]), *samples]
    rollouts = [
        Rollout(
            1, s.group, n, "", s.prompt_ids, s.token_ids, s.sampler_logprobs, "", True, s.loss_mask
        )
        for n, s in enumerate(rows)
    ]
    advantages = {n: each.advantage for n, each in enumerate(samples, len(rows) - len(samples))}
    metrics = worker.update(TrainingBatch(Batch.of(rollouts), advantages, mismatch_weights))
    worker.use_version(worker.version)
    return metrics


def plain(rows):
    """Completions or rollouts as lists, which `==` can compare."""
    fields = (row if isinstance(row, tuple) else vars(row).values() for row in rows)
    return [[np.asarray(value).tolist() for value in each] for each in fields]


def token_lists(rows):
    return [row.token_ids.tolist() for row in rows]
