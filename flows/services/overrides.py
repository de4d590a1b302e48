"""Settings in the grammar of `dvc exp run --set-param`, which is Hydra's."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rlvr.stages.params.dotted import flatten


def overrides(
    present: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    """The `--set-param` values that turn the settings `present` into those `wanted`."""
    for name in present.keys() - wanted.keys():
        yield f"~{prefix}{name}"
    for name, value in wanted.items():
        key, old = prefix + name, present.get(name)
        if name in present and old == value:
            continue
        if isinstance(old, Mapping) and isinstance(value, Mapping) and _are_words([*old, *value]):
            yield from overrides(old, value, f"{key}.")
            continue
        if isinstance(old, Mapping | list):
            yield f"~{key}"  # Hydra would merge the new value into it
        yield f"++{key}={_spelt(to_jsonable_python(value))}"


def interpolation_fault(settings: Mapping[str, Any]) -> str | None:
    """Why DVC can override nothing in a params.yaml with these settings, if it cannot."""
    keys = [key for key, value in flatten(settings).items() if "${" in str(value)]
    if not keys:
        return None
    return (
        f"params.yaml has `${{` in {', '.join(keys)}. `dvc exp run -S` and `rlvr compare` take "
        r"that for a variable, and fail. Write `$\boxed{}$` for `${\boxed{}}$`, or put a space "
        "after the `$`. As any new prompt does, that starts a new run."
    )


def _are_words(names: list[Any]) -> bool:
    return all(re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) for name in names)


def _spelt(value: Any) -> str:
    if isinstance(value, Mapping):
        names = (re.sub(r"([\\()\[\]{}:=, ])", r"\\\1", str(name)) for name in value)
        pairs = zip(names, map(_spelt, value.values()), strict=True)
        return "{" + ",".join(f"{name}:{each}" for name, each in pairs) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    # Backslashes are doubled only before what they could escape: `${`, a quote, or the end.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    text = re.sub(r"(\\*)'", r"\1\1\\'", text)
    return "'" + re.sub(r"(\\+)\Z", r"\1\1", text) + "'"
