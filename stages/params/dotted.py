"""Settings by dotted name, such as `update.learning_rate`."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from rlvr.stages.errors import UserError


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """{"a.b": 1} as {"a": {"b": 1}}."""
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        assign(settings, key, value)
    return settings


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        settings = settings.setdefault(section, {})
        if not isinstance(settings, dict):
            raise UserError(f"{key} cannot be set: {section} is a value, not a section.")
    settings[name] = value


def is_within(key: str, *names: str) -> bool:
    """Whether it is one of these settings or sections, or lies in one."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def value_at(settings: Mapping[str, Any], key: str) -> Any:
    return reduce(getitem, key.split("."), settings)
