"""`settings` in Prefect's form: a field for each setting, lines of `key=value`, or a mapping."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import WithJsonSchema

from rlvr.flows.run.scaffold import TEMPLATES
from rlvr.stages.params.load import known_keys
from rlvr.stages.params.settings import Params
from rlvr.stages.printable import markdown_text

COMMON = (
    *("algorithm", "advantage.hadw.enabled", "update.learning_rate", "update.kl"),
    *("train.iterations", "rollout.prompts", "rollout.group_size", "rollout.max_tokens"),
    *("model.name", "data.train", "seed"),
)
PROSE = ("data.system_prompt", "data.prompt_template")
TYPES = ("boolean", "integer", "number", "string")


def assignments(settings: Mapping[str, Any] | list[str] | None) -> list[str]:
    """As `--set` takes them. A field that was left empty, or emptied, changes nothing."""
    if isinstance(settings, Mapping):
        return list(_assignments(settings, ""))
    return [line.strip() for line in settings or () if line and line.strip()]


def _assignments(fields: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, value in fields.items():
        key = prefix + name
        if isinstance(value, Mapping) and any(each.startswith(f"{key}.") for each in known_keys()):
            yield from _assignments(value, f"{key}.")
        elif prefix:  # within a section it is JSON, and no field
            yield f"{key}={json.dumps(value, ensure_ascii=False)}"
        elif value is not None and str(value).strip():
            yield f"{key}={_spelt(key, value)}"


def _spelt(key: str, value: Any) -> str:
    """What is typed into a field is YAML, as in params.yaml. Only a prompt is taken as it is."""
    is_yaml = isinstance(value, str) and (key not in PROSE or value.strip() == "null")
    return value.strip() if is_yaml else json.dumps(value, ensure_ascii=False)


def _schema() -> dict[str, Any]:
    """It refuses little, so that a mistake gets rlvr's own message on the run's page."""
    lines = {"title": "Lines of key=value", "type": "array", "items": {"type": "string"}}
    nested = {"title": "JSON", "type": "object"}
    return {"anyOf": [_form("Common", COMMON), _form("Every setting", _SIMPLE), lines, nested]}


def _form(title: str, keys: Iterable[str]) -> dict[str, Any]:
    """Closed, so that saved values open in a form that shows them all."""
    fields = {key: _field(key) | {"position": place} for place, key in enumerate(keys)}
    return {"title": title, "type": "object", "properties": fields, "additionalProperties": False}


def _field(key: str) -> dict[str, Any]:
    """Text, which rlvr reads as the setting's type, for all but whole numbers.

    In Prefect 3.7's UI a field for numbers drops the e of 1e-5, a switch that is left alone looks
    off, and a list closes as it is clicked.
    """
    kind, note = _SIMPLE[key]["type"], _SIMPLE[key]["note"]
    choices = ["true", "false"] if kind == "boolean" else _SIMPLE[key].get("enum", [])
    listed = "" if all(each in note for each in choices) else f"({' or '.join(choices)})"
    field = {"title": key, "description": markdown_text(f"{note} {listed}".strip())}
    return field | {"type": "integer" if kind == "integer" else "string"}


def _simple_settings() -> Iterator[tuple[str, dict[str, Any]]]:
    """Those that take one value: each one's JSON schema, and its comment in params.yaml."""
    whole, path = Params.model_json_schema(), list[str]()
    template = (TEMPLATES / "params.yaml").read_text(encoding="utf-8")
    for indent, name, note in re.findall(r"(?m)^( *)(\w+):[^#\n]*(?:# (.*))?$", template):
        path[len(indent) // 2 :], declared = [name], whole
        for part in path:
            declared = declared["properties"][part]
            declared = whole["$defs"].get(declared.get("$ref", "").rpartition("/")[2], declared)
        if forms := [e for e in declared.get("anyOf", [declared]) if e.get("type") in TYPES]:
            yield ".".join(path), forms[0] | {"note": note}


_SIMPLE = dict(_simple_settings())
Settings = Annotated[Any, WithJsonSchema(_schema())]
UNCHANGED: Settings = {}
"""Not None, which the form would send and the server refuse."""
