"""`train.changes`: settings that take other values after an iteration."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from json import dumps
from typing import Any

from pydantic import JsonValue, PositiveInt, field_validator

from rlvr.stages.params.dotted import assign, is_within
from rlvr.stages.params.rollout import STEP_LIMITS
from rlvr.stages.params.section import Section

CHANGES, DATA, REWARDS = "train.changes", "data.train", "verify.rewards"
ANY_TIME = "it applies to the whole run, and can be edited in its usual place at any time"
FIXED = {
    "model": "its weights and optimizer state go on. `rlvr promote` starts a new run from them",
    "data": "it decides the eval sets too. A source in data.train can have a prompt_template",
    **dict.fromkeys(("train", "evaluate", "compute", "cluster", "rollout.engine"), ANY_TIME),
    "verify.timeout": ANY_TIME,
    **{f"rollout.{key}": ANY_TIME for key in STEP_LIMITS},
    **{f"verify.sandbox.{key}": ANY_TIME for key in ("launcher", "image", "timeout", "memory_mb")},
}
"""What cannot change after an iteration, and why."""


def why_fixed(key: str) -> str | None:
    reasons = (reason for name, reason in FIXED.items() if is_within(key, name))
    return None if is_within(key, DATA) else next(reasons, None)


class Change(Section):
    after: PositiveInt
    set: dict[str, JsonValue]
    """By dotted name, in the order of the names: a section comes before what lies in it."""

    @field_validator("set")
    @classmethod
    def _can_change(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(sorted(_by_setting(values), key=lambda item: item[0]))
        for key in values:
            if reason := why_fixed(key):
                raise ValueError(f"{key} cannot change after an iteration: {reason}")
        return values

    @property
    def has_data(self) -> bool:
        return any(is_within(key, DATA) for key in self.set)

    def __str__(self) -> str:
        return f"after {self.after}: {', '.join(assignments(self.set))}"


def in_order(changes: Iterable[Change]) -> list[Change]:
    """One for each iteration. Where two set the same key, the later in the list wins."""
    merged = []
    for after, same in groupby(sorted(changes, key=lambda c: c.after), lambda c: c.after):
        values: dict[str, Any] = {}
        for change in same:
            values = {k: v for k, v in values.items() if not is_within(k, *change.set)} | change.set
        merged.append(Change(after=after, set=values))
    return [change for change in merged if change.set]


def apply(settings: dict[str, Any], values: Mapping[str, Any]) -> None:
    """Lay dotted `values` over nested `settings`. A reward that is set to null is dropped."""
    for key, value in values.items():
        assign(settings, key, deepcopy(value))
        if value is None and key.rpartition(".")[0] == REWARDS:
            with suppress(KeyError):
                del settings["verify"]["rewards"][key.rpartition(".")[2]]


def assignments(values: Mapping[str, Any]) -> list[str]:
    """As a command takes them."""
    return [f"{key}={_spelt(value)}" for key, value in values.items()]


def _spelt(value: Any) -> str:
    is_word = isinstance(value, str) and value.isprintable() and not {*value} & {*" ,#'\"[]{}"}
    is_plain = is_word and value[:1].isalpha() and value.lower() not in ("true", "false", "null")
    return value if is_plain else dumps(value, ensure_ascii=False)


def _by_setting(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Sections may be nested, as in the rest of params.yaml. A source or the rewards are values."""
    for name, value in values.items():
        if isinstance(value, Mapping) and not is_within(prefix + name, DATA, REWARDS):
            yield from _by_setting(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
