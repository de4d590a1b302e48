"""Plain typed functions as tools: their schemas, and calling them with what a model wrote."""

import asyncio
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from rlvr.stages.episodes.terms import Message, Schema, tool_result
from rlvr.stages.errors import UserError
from rlvr.stages.hidden_imports import hidden
from rlvr.stages.verify.pool_worker import described, event_loop

Tool = Callable[..., Any]
UNKNOWN = "unknown"
"""Names the result of a call to no tool. What the model wrote stays out of the template."""
LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


class BadCallError(Exception):
    """The model's own mistake."""


def schema_of(name: str, tool: Tool) -> Schema:
    """What transformers gives a chat template, also where the docstring explains no argument."""
    os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # or it says that torch is missing
    with nullcontext() if "transformers" in sys.modules else hidden("torch"):
        from transformers.utils.chat_template_utils import get_json_schema

    try:
        schema: Schema = get_json_schema(tool)
    except Exception:  # each fault of a docstring or of a hint has a class of its own
        try:
            schema = get_json_schema(_documented(name, tool))
        except Exception as error:
            raise UserError(
                f"The tool {name} has no schema ({described(error)}). Give each of its arguments "
                "a type that JSON can hold."
            ) from error
    return schema | {"function": schema["function"] | {"name": name}}


def awaited(value: Any) -> Any:
    """Only for this does the loop run, so that a plain function may run one of its own."""
    return event_loop()(value) if isinstance(value, Awaitable) else value


def answer(tools: Mapping[str, Tool], calls: Sequence[Message]) -> list[Message]:
    """A result for each call, in order. Plain functions run in turn, then async ones together."""
    names = [call["function"]["name"] for call in calls]
    outcomes = [_outcome(tools, call) for call in calls]
    if waiting := {n: each for n, each in enumerate(outcomes) if isinstance(each, Awaitable)}:
        for place, outcome in zip(waiting, awaited(_together(waiting.values())), strict=True):
            outcomes[place] = outcome
    return [
        call.get("answered") or _result(name if name in tools else UNKNOWN, outcome)
        for call, name, outcome in zip(calls, names, outcomes, strict=True)
    ]


async def _together(waiting: Iterable[Awaitable[Any]]) -> list[Any]:
    return await asyncio.gather(*waiting, return_exceptions=True)


def _outcome(tools: Mapping[str, Tool], call: Message) -> Any:
    """What the tool returns or raises."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if "answered" in call:
        return None
    if "error" in call:
        return BadCallError(call["error"])
    if name not in tools:
        return BadCallError(f"there is no tool {name[:80]!r}, but {', '.join(tools)}")
    try:
        return tools[name](**_typed(tools[name], arguments))
    except (Exception, SystemExit) as error:
        return error


def _result(name: str, outcome: Any) -> Message:
    if not isinstance(outcome, BaseException):
        return tool_result(name, str(outcome))
    cause = str(outcome) if isinstance(outcome, BadCallError) else described(outcome)
    return tool_result(name, cause, failed=True)


def _typed(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Converted as data, and never evaluated."""
    signature = inspect.signature(tool, eval_str=True)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise BadCallError(str(error)[:200]) from None
    hints = {name: each.annotation for name, each in signature.parameters.items()}
    return {name: _converted(name, each, hints.get(name, Any)) for name, each in arguments.items()}


def _converted(name: str, value: Any, hint: Any) -> Any:
    try:
        adapter = TypeAdapter(hint, config=LENIENT)
    except PydanticUserError:  # the type has a configuration of its own
        adapter = TypeAdapter(hint)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        if isinstance(value, str):  # formats in XML write a list as text
            with suppress(ValidationError):
                return adapter.validate_json(value)
        raise BadCallError(f"the argument {name}: {error.errors()[0]['msg']}") from None


def _documented(name: str, tool: Tool) -> Tool:
    def stand_in() -> None: ...

    signature = inspect.signature(tool, eval_str=True)
    named = [
        p for p in signature.parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    summary = (inspect.getdoc(tool) or name).partition("\nArgs:")[0]
    lines = [f"    {each.name}: {each.name}" for each in named]
    stand_in.__doc__ = "\n".join([summary, "", *(["Args:", *lines] if named else [])])
    stand_in.__annotations__ = {p.name: p.annotation for p in named if p.annotation is not p.empty}
    vars(stand_in)["__signature__"] = inspect.Signature(named)
    return stand_in
