"""What training and evaluation both count of episodes."""

from collections.abc import Mapping, Sequence
from itertools import compress

from rlvr.stages.artifacts.batch import Batch

COUNTS = ("turns", "tool_calls", "tool_errors")
TURN_LIMITS = {"max_turns": "stopped_at_max_turns", "turn_tokens": "stopped_at_turn_tokens"}
"""Each is a stop reason and a setting of `rollout`, and has a figure: the share that it stopped."""


def are_episodes(rollouts: Batch) -> list[bool]:
    return [count is not None for count in rollouts["prompt_messages"]]


def are_sound(rollouts: Batch) -> list[bool]:
    """An episode whose environment broke says nothing of the policy, and may have no tokens."""
    return [fault is None for fault in rollouts["fault"]]


def episode_counts(rollouts: Batch, rows: Sequence[bool]) -> dict[str, list[float]]:
    """Of the episodes among those rows."""
    counted = list(map(all, zip(rows, are_episodes(rollouts), strict=True)))
    return {name: list(compress(rollouts[name], counted)) for name in COUNTS}


def turn_limit(figures: Mapping[str, float]) -> str | None:
    """The setting that cut off more responses than the limit on all tokens did, if one has."""
    shares = {limit: figures.get(name, 0.0) for limit, name in TURN_LIMITS.items()}
    most = max(shares, key=shares.__getitem__)
    by_tokens = max(0.0, figures.get("truncated", 0.0) - sum(shares.values()))
    return f"rollout.{most}" if shares[most] > by_tokens else None
