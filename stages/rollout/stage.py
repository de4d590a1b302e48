"""The groups sampled for an iteration's problems."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rlvr.stages.artifacts.batch import Batch, Rollout
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Completion, Request, Sampler
from rlvr.stages.rollout.whole_groups import OnGroups, WholeGroups


class Slot(NamedTuple):
    """One sample of a group, before it is drawn."""

    problem: Problem
    iteration: int
    group: int
    sample: int
    request: Request
    group_seed: int
    """For its environment, if it has one."""


Play = Callable[[Sampler, Sequence[Slot], int, float, OnGroups | None], Batch]
"""Fills the slots, given `max_tokens` and the temperature: with single turns, or with episodes."""


def single_turns(
    sampler: Sampler,
    slots: Sequence[Slot],
    max_tokens: int,
    temperature: float,
    on_groups: OnGroups | None = None,
) -> Batch:
    given = ([slot.request for slot in slots], max_tokens, temperature)
    if not on_groups:
        return _batch(sampler, slots, sampler.sample(*given))
    ended: dict[int, Completion] = {}

    def batch_of(rows: list[int]) -> Batch:
        return _batch(sampler, [slots[row] for row in rows], [ended[row] for row in rows])

    groups = WholeGroups([slot.group for slot in slots], batch_of, on_groups)

    def report(new: dict[int, Completion]) -> None:
        ended.update(new)
        groups.add(new)

    return _batch(sampler, slots, sampler.sample(*given, report))


def _batch(sampler: Sampler, slots: Sequence[Slot], completions: Sequence[Completion]) -> Batch:
    rollouts = [
        Rollout(
            iteration=slot.iteration,
            group=slot.group,
            sample=slot.sample,
            problem_id=slot.problem.id,
            prompt_ids=np.array(slot.problem.prompt_ids, np.int32),
            token_ids=completion.token_ids,
            logprobs=completion.logprobs,
            text=sampler.decode(completion),
            finished=completion.finished,
            loss_mask=np.ones(len(completion.token_ids), bool),
        )
        for slot, completion in zip(slots, completions, strict=True)
    ]
    return Batch.of(rollouts, stop_reason=[each.stop_reason for each in completions])


def roll_out(
    sampler: Sampler,
    problems: Sequence[Problem],
    settings: Params,
    iteration: int,
    draw: int = 0,
    play: Play = single_turns,
    on_groups: OnGroups | None = None,
) -> Batch:
    """One draw of one iteration. Groups are numbered on through an iteration's draws."""
    now = settings.at(iteration)
    params = now.rollout
    return sample_groups(
        sampler,
        problems,
        group_size=params.group_size,
        max_tokens=params.max_tokens,
        temperature=params.temperature,
        seed=derive_seed(now.seed, "rollout", iteration),
        iteration=iteration,
        first_group=draw * params.prompts,
        stop=params.stop,
        play=play,
        on_groups=on_groups,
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
    stop: Sequence[str] = (),
    play: Play = single_turns,
    on_groups: OnGroups | None = None,
) -> Batch:
    """`group_size` responses to each problem, each from a stream of its own."""
    slots = []
    for group, problem in enumerate(problems, first_group):
        shared = derive_seed(seed, group, "environment") % 2**31  # what any generator takes
        for sample in range(group_size):
            own = derive_seed(seed, group, sample)
            request = Request(problem.prompt_ids, own, top_p, top_k, tuple(stop))
            slots.append(Slot(problem, iteration, group, sample, request, shared))
    return play(sampler, slots, max_tokens, temperature, on_groups)


def check_context(longest_prompt: int, max_tokens: int, context: int | None) -> None:
    if context and longest_prompt + max_tokens > context:
        raise UserError(
            f"A prompt of {longest_prompt} tokens and a response of {max_tokens} exceed the "
            f"model's context of {context} (with long RoPE, it ends at the switch). For a new "
            "run, lower max_tokens or data.max_prompt_tokens."
        )
