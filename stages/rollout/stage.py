"""Which problems an iteration takes, and the groups sampled for them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.artifacts.problems import Problem, ProblemSet
from rlvr.stages.artifacts.samples import Rollout
from rlvr.stages.params.settings import RolloutParams
from rlvr.stages.rollout.engine import Completion, Request


class Sampler(Protocol):
    def sample(
        self, requests: Sequence[Request], max_tokens: int, temperature: float
    ) -> list[Completion]: ...

    def decode(self, completion: Completion) -> str: ...


def roll_out(
    sampler: Sampler,
    problems: ProblemSet,
    params: RolloutParams,
    seed: int,
    iteration: int,
    draw: int = 0,
) -> list[Rollout]:
    """One draw of one iteration. Groups are numbered on through an iteration's draws."""
    chosen = problems.at(problem_indices(len(problems), params.prompts, seed, iteration, draw))
    return sample_groups(
        sampler,
        chosen,
        group_size=params.group_size,
        max_tokens=params.max_tokens,
        temperature=params.temperature,
        seed=derive_seed(seed, "rollout", iteration),
        iteration=iteration,
        first_group=draw * params.prompts,
    )


def sample_groups(
    sampler: Sampler,
    problems: Sequence[Problem],
    *,
    group_size: int,
    max_tokens: int,
    temperature: float,
    seed: int,
    iteration: int = 0,
    first_group: int = 0,
) -> list[Rollout]:
    """`group_size` responses to each problem, each from a stream of its own."""
    slots = [
        (problem, group, sample)
        for group, problem in enumerate(problems, first_group)
        for sample in range(group_size)
    ]
    requests = [Request(p.prompt_ids, derive_seed(seed, group, i)) for p, group, i in slots]
    completions = sampler.sample(requests, max_tokens, temperature)
    return [
        Rollout(
            iteration=iteration,
            group=group,
            sample=sample,
            problem_id=problem.id,
            prompt_ids=problem.prompt_ids,
            text=sampler.decode(completion),
            **vars(completion),
        )
        for (problem, group, sample), completion in zip(slots, completions, strict=True)
    ]


def problem_indices(size: int, count: int, seed: int, iteration: int, draw: int = 0) -> list[int]:
    """The iteration's stretch of an endless series of shuffled epochs.

    It is a function of its arguments, so resuming needs no stored position. Each further draw of
    dynamic sampling has a series of its own, and leaves the first draw's order alone.
    """
    places = (divmod(place, size) for place in range((iteration - 1) * count, iteration * count))
    return [int(_shuffled(size, seed, draw, epoch)[offset]) for epoch, offset in places]


@lru_cache(maxsize=8)
def _shuffled(size: int, seed: int, draw: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng(derive_seed(seed, "order", draw, epoch)).permutation(size)
