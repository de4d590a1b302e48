"""Which problems an iteration takes, and the groups sampled for them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rlvr.stages.artifacts.batch import Batch, Rollout
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.artifacts.problems import Problem, ProblemSet
from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Request, Sampler


def roll_out(
    sampler: Sampler,
    problems: ProblemSet,
    settings: Params,
    iteration: int,
    position: int,
    draw: int = 0,
) -> Batch:
    """One draw of one iteration. Groups are numbered on through an iteration's draws.

    The order of the problems is that of the run's first seed, so a later one skips none.
    """
    now = settings.at(iteration)
    params = now.rollout
    places = problem_indices(len(problems), params.prompts, settings.seed, position, draw)
    return sample_groups(
        sampler,
        problems.at(places),
        group_size=params.group_size,
        max_tokens=params.max_tokens,
        temperature=params.temperature,
        seed=derive_seed(now.seed, "rollout", iteration),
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
    top_p: float = 1.0,
    top_k: int | None = None,
) -> Batch:
    """`group_size` responses to each problem, each from a stream of its own."""
    slots = [
        (problem, group, sample)
        for group, problem in enumerate(problems, first_group)
        for sample in range(group_size)
    ]
    requests = [
        Request(p.prompt_ids, derive_seed(seed, group, i), top_p, top_k) for p, group, i in slots
    ]
    completions = sampler.sample(requests, max_tokens, temperature)
    return Batch.of(
        [
            Rollout(
                iteration=iteration,
                group=group,
                sample=sample,
                problem_id=problem.id,
                prompt_ids=np.array(problem.prompt_ids, np.int32),
                text=sampler.decode(completion),
                loss_mask=np.ones(len(completion.token_ids), bool),
                **vars(completion),
            )
            for (problem, group, sample), completion in zip(slots, completions, strict=True)
        ]
    )


def check_context(longest_prompt: int, max_tokens: int, context: int | None) -> None:
    if context and longest_prompt + max_tokens > context:
        raise UserError(
            f"A prompt of {longest_prompt} tokens and a response of {max_tokens} exceed the "
            f"model's context of {context} (with long RoPE, it ends at the switch). For a new "
            "run, lower max_tokens or data.max_prompt_tokens."
        )


def problem_indices(size: int, count: int, seed: int, position: int, draw: int = 0) -> list[int]:
    """The next `count` in an endless series of shuffled epochs.

    Each further draw of dynamic sampling has a series of its own, and leaves the first's alone.
    """
    places = (divmod(place, size) for place in range(position, position + count))
    return [int(_shuffled(size, seed, draw, epoch)[offset]) for epoch, offset in places]


@lru_cache(maxsize=8)
def _shuffled(size: int, seed: int, draw: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng(derive_seed(seed, "order", draw, epoch)).permutation(size)
