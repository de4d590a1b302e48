"""The worker's side of the user's functions. It imports little, since each timeout starts one."""

import inspect
import json
import math
import random
import re
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from rlvr.stages.errors import UserError
from rlvr.stages.user_code import UserCode

Answer = tuple[float | str | None, dict[str, Any]]
"""For one response: a number, why there is none, or None for "does not apply"; what was logged."""
Reader = Callable[[Any], list[Answer]]
Function = Callable[..., Any]


def serve(styles: list[tuple[str, str]], snapshot: dict[str, Any]) -> Function:
    """`styles` pairs references with styles. The worker's folder is the workspace."""
    code = UserCode.from_snapshot(snapshot)
    functions = {reference: code.function(reference) for reference, _ in styles}
    for reference, style in styles:
        _check_style(reference, functions[reference], style)

    def call(reference: str, style: str, seed: str, arguments: dict[str, Any]) -> Any:
        random.seed(seed)  # Whichever worker gets the job.
        value, read = CALLS[style](functions[reference], **arguments)
        return _once_awaited(value, read) if inspect.isawaitable(value) else read(value)

    return call


async def _once_awaited(value: Awaitable[Any], read: Reader) -> list[Answer]:
    return read(await value)


def _plain(
    function: Function, response: str, row: dict[str, Any], options: dict[str, Any]
) -> tuple[Any, Reader]:
    return function(response, row, **options), lambda value: [(_number(value), {})]


def _verl(function: Function, given: dict[str, Any], options: dict[str, Any]) -> tuple[Any, Reader]:
    def read(value: Any) -> list[Answer]:
        if not isinstance(value, dict):
            return [(_number(value), {})]
        if "score" not in value:
            return [("returned a dict without `score`", {})]
        others = {key: each for key, each in value.items() if key != "score"}
        return [(_number(value["score"]), _storable(others))]

    return function(**_taken(function, given) | options), read


def _trl(
    function: Function, given: dict[str, Any], options: dict[str, Any], is_mixed: bool, played: bool
) -> tuple[Any, Reader]:
    count = len(given["completions"])
    metrics: dict[str, list[float]] = {}
    extras: dict[str, list[Any]] = {}
    given["trainer_state"] = SimpleNamespace(**given["trainer_state"])
    given["log_metric"] = lambda name, value: metrics.setdefault(name, []).append(float(value))
    given["log_extra"] = lambda column, values: extras.setdefault(column, []).extend(values)
    if played:
        given["environments"] = [SimpleNamespace(**state) for state in given["environments"]]
    if is_mixed:  # As in one table of all sources, where the others' columns are null.
        given = {name: [None] * count for name in _required(function)} | given

    def read(values: Any) -> list[Answer]:
        if isinstance(values, str | dict) or not hasattr(values, "__iter__"):
            return [(f"returned {_kind(values)}, not a list", {})] * count
        values = list(values)
        if len(values) != count:
            return [(f"returned {len(values)} rewards for {count} completions", {})] * count
        means = {name: sum(each) / len(each) for name, each in metrics.items()}
        logged = ({k: v[n] for k, v in extras.items() if n < len(v)} for n in range(count))
        return [
            (_unless_absent(value), _storable(means | extra))
            for value, extra in zip(values, logged, strict=True)
        ]

    return function(**_taken(function, given) | options), read


CALLS: dict[str, Callable[..., tuple[Any, Reader]]] = {"plain": _plain, "verl": _verl, "trl": _trl}


def _number(value: Any) -> float | str:
    if not hasattr(value, "__float__"):
        return f"returned {_kind(value)}, not a number"
    return float(value) if math.isfinite(value) else f"returned {float(value)}"


def _unless_absent(value: Any) -> float | str | None:
    """TRL treats NaN as it does None."""
    is_absent = value is None or (hasattr(value, "__float__") and math.isnan(value))
    return None if is_absent else _number(value)


def _kind(value: Any) -> str:
    return "None" if value is None else type(value).__name__


def _storable(logged: dict[Any, Any]) -> dict[str, Any]:
    """As JSON data, under names that suit a metric. What is no such data is left out."""
    kept = {}
    for name, value in logged.items():
        try:
            text = json.dumps(value, allow_nan=False, default=lambda array: array.tolist())
        except (AttributeError, TypeError, ValueError):
            continue
        kept[re.sub(r"[^\w-]", "_", str(name), flags=re.ASCII)[:100] or "_"] = json.loads(text)
    return kept


_PARAMETERS: dict[int, dict[str, inspect.Parameter]] = {}
"""By id, since a callable object need not be hashable. `serve` keeps each alive."""


def _parameters(function: Function) -> dict[str, inspect.Parameter]:
    if id(function) not in _PARAMETERS:
        try:
            _PARAMETERS[id(function)] = dict(inspect.signature(function).parameters)
        except ValueError:  # compiled, so it may take anything
            _PARAMETERS[id(function)] = _parameters(_takes_anything)
    return _PARAMETERS[id(function)]


def _takes_anything(**_: Any) -> None:
    pass


def _takes_any_keyword(function: Function) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in _parameters(function).values())


def _taken(function: Function, given: dict[str, Any]) -> dict[str, Any]:
    if _takes_any_keyword(function):
        return given
    return {name: value for name, value in given.items() if name in _parameters(function)}


def _required(function: Function) -> list[str]:
    return [
        name
        for name, each in _parameters(function).items()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]


def _check_style(reference: str, function: Function, style: str) -> None:
    """Called plainly, such a function would only fail on every response."""
    names, meant = _parameters(function).keys(), None
    if "completions" in names and _takes_any_keyword(function):
        meant = "trl"
    elif {"data_source", "solution_str", "ground_truth"} <= names:
        meant = "verl"
    if meant and style != meant:
        raise UserError(
            f"{reference} takes the arguments of another style. Give it `style: {meant}` in "
            "verify.rewards, or, if it is a verifier, in verify.verifiers."
        )
