"""What a function of each style is given: rlvr's own arguments, TRL's, or verl's."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlvr.stages.artifacts.batch import Conversation
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.verify import UserFunction
from rlvr.stages.verify.verdict import Attempt, Sampled

NO_COLUMNS = ("prompt", "completion", "completion_ids")
"""TRL passes every column but these."""


class Call(NamedTuple):
    places: list[int]
    """Of the attempts that it answers."""
    job: list[Any]
    """The arguments of `user_calls.serve`'s handler."""


def calls(function: UserFunction, attempts: Sequence[Attempt], steps: int) -> list[Call]:
    """One for each response, or in TRL's style for each group. `steps` is the run's length."""
    is_batched, made = function.style == "trl", []
    for places in _groups(attempts) if is_batched else [[n] for n in range(len(attempts))]:
        group = [attempts[place] for place in places]
        if is_batched:
            arguments = _trl(group, function.conversational, steps)
        else:
            arguments = {"plain": _plain, "verl": _verl}[function.style](group[0])
        seed = ascii((group[0].problem.id, *(each.response for each in group)))
        job = [function.function, function.style, seed, arguments | {"options": function.options}]
        made.append(Call(places, job))
    return made


def _groups(attempts: Sequence[Attempt]) -> list[list[int]]:
    """Responses that come from a file are a group where they answer one prompt."""
    groups: dict[object, list[int]] = {}
    for place, each in enumerate(attempts):
        key = each.column("group") if isinstance(each, Sampled) else json.dumps(each.problem.prompt)
        groups.setdefault(key, []).append(place)
    return list(groups.values())


def _plain(attempt: Attempt) -> dict[str, Any]:
    row = row_of(attempt.problem)
    if episode := _conversation(attempt):
        row |= {"messages": episode.messages, "environment_reward": episode.environment_reward}
    return {"response": attempt.response, "row": row}


def row_of(problem: Problem) -> dict[str, Any]:
    fields = {name: getattr(problem, name) for name in ("id", "task", "prompt", "answer")}
    return problem.columns | fields


def _conversation(attempt: Attempt) -> Conversation | None:
    return attempt.conversation() if isinstance(attempt, Sampled) else None


def _verl(attempt: Attempt) -> dict[str, Any]:
    cells = cells_of(attempt.problem)
    model, extra = cells.get("reward_model"), cells.get("extra_info") or {}
    holder = model if isinstance(model, dict) and "ground_truth" in model else cells
    episode = _conversation(attempt)
    turns = len(episode.replies) + 1 if episode else None  # verl counts the prompt and both sides
    given = {
        "data_source": cells.get("data_source", attempt.problem.source),
        "solution_str": attempt.response,
        "ground_truth": holder.get("ground_truth", attempt.problem.answer),
        "extra_info": {"num_turns": turns} | extra if isinstance(extra, dict) else extra,
    }
    return {"given": given}


def _trl(group: list[Attempt], conversational: bool, steps: int) -> dict[str, Any]:
    first, rows = group[0], [cells_of(each.problem) for each in group]
    names = dict.fromkeys(name for row in rows for name in row if name not in NO_COLUMNS)
    given: dict[str, Any] = {name: [row.get(name) for row in rows] for name in names}
    prompt, texts = first.problem.prompt, [each.response for each in group]
    episodes = list(filter(None, map(_conversation, group)))
    if (conversational or episodes) and isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    replies = [[{"role": "assistant", "content": text}] for text in texts]
    if episodes:
        replies = [each.replies for each in episodes]
        given["environments"] = [each.environment_state for each in episodes]
    done = max(first.column("iteration") - 1, 0) if isinstance(first, Sampled) else 0
    given |= {
        "prompts": [prompt] * len(group),
        "completions": texts if isinstance(prompt, str) else replies,
        "completion_ids": list(map(_own_ids, group)),
        "trainer_state": {"global_step": done, "max_steps": steps},
    }
    return {"given": given, "is_mixed": first.problem.source is not None, "played": bool(episodes)}


def _own_ids(attempt: Attempt) -> list[int] | None:
    """Without an episode's observations, so that a length penalty counts only the policy's."""
    if not isinstance(attempt, Sampled):
        return None
    return list(attempt.column("token_ids")[attempt.column("loss_mask")].tolist())


def cells_of(problem: Problem) -> dict[str, Any]:
    """The row as its file has it. Where it has no column `answer`, that is the gold."""
    return {"answer": problem.answer} | problem.replaced | problem.columns
