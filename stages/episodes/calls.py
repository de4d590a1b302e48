"""Reading tool calls out of a turn, in the usual formats. All of it is read as data."""

import json
import re
from collections.abc import Callable
from typing import Any

from rlvr.stages.episodes.terms import Message

Format = Callable[[str], tuple[str, list[Message]]]
"""From a turn's text to what it says beside its calls, and those."""

DEEPEST = 32
"""Arguments are stored and sent as JSON, which Python reads by recursion."""
_TAGGED = re.compile(r"\n?<tool_call>(.*?)(</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAMED = re.compile(r"([\w.-]+)\s*(<arg_key>.*)?", re.DOTALL)
_ARGUMENT = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_WITH_ARGS = re.compile(r"([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\](.*)", re.DOTALL)


def tagged(text: str) -> tuple[str, list[Message]]:
    """`<tool_call>` around JSON (Qwen 2.5 and 3, Hermes) or around XML (Qwen 3.5, GLM)."""
    calls = [
        _read(_tagged_call, body.strip(), whole[0])
        if end
        else half_formed("it is not closed", whole[0])
        for whole in _TAGGED.finditer(text)
        for body, end in [whole.groups()]
    ]
    return _TAGGED.sub("", text), calls


def bare_json(text: str) -> tuple[str, list[Message]]:
    """Llama 3: the turn opens with an object that has a `name`. Further ones follow a semicolon."""
    rest = text.strip().removeprefix("<|python_tag|>").lstrip()
    calls: list[Message] = []
    while rest.startswith("{") and re.search("""["']name["']""", rest):
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError) as error:
            return "", [*calls, half_formed(_cause(error), rest)]
        calls.append(_read(_from_record, value, rest[:end]))
        rest = rest[end:].lstrip("; \n")
    return rest if calls else text, calls


def listed(text: str) -> tuple[str, list[Message]]:
    """Mistral: `[TOOL_CALLS]` before a list in JSON, or before each `name[ARGS]{...}`."""
    said, *parts = text.split("[TOOL_CALLS]")
    calls = []
    for part in parts:
        try:
            named = _WITH_ARGS.fullmatch(part.strip())
            records = [{"name": named[1], "arguments": named[2]}] if named else json.loads(part)
        except (ValueError, RecursionError) as error:
            calls.append(half_formed(_cause(error), part))
            continue
        records = records if isinstance(records, list) and records else [records]
        calls += [_read(_from_record, record, part) for record in records]
    return said, calls


FORMATS: tuple[Format, ...] = (tagged, listed, bare_json)


def as_described(tokenizer: Any, text: str, before: str, tools: list[Any]) -> Message:
    """By the tokenizer's `response_template`. `text` has its stop token, and follows `before`."""
    try:
        parsed = tokenizer.parse_response(text, prefix=before, tools=tools or None)
    except Exception as error:  # each of its parsers raises its own
        return {"content": "", "tool_calls": [half_formed(_cause(error), text)]}
    records = [call.get("function", call) for call in parsed.get("tool_calls") or ()]
    thought = parsed.get("reasoning_content") or parsed.get("thinking")
    return ({"reasoning_content": thought} if thought else {}) | {
        "content": parsed.get("content") or "",
        "tool_calls": [_read(_from_record, each, text) for each in records],
    }


def call_of(name: str, arguments: dict[str, Any]) -> Message:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def half_formed(why: str, text: str) -> Message:
    return call_of("", {}) | {"error": f"the call cannot be read: {why}", "text": text.strip()}


def _read(reader: Callable[[Any], Message], given: Any, text: str) -> Message:
    try:
        return reader(given)
    except (ValueError, RecursionError) as error:
        return half_formed(_cause(error), text)


def _tagged_call(body: str) -> Message:
    if function := _FUNCTION.fullmatch(body):
        return call_of(function[1], dict(_PARAMETER.findall(function[2])))
    if named := _NAMED.fullmatch(body):
        return call_of(named[1], dict(_ARGUMENT.findall(named[2] or "")))
    return _from_record(json.loads(body))


def _from_record(record: Any) -> Message:
    if not (isinstance(record, dict) and isinstance(record.get("name"), str)):
        raise ValueError("it has no name")
    arguments = record.get("arguments", record.get("parameters")) or {}
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not an object")
    if _depth(arguments) > DEEPEST:
        raise RecursionError
    return call_of(record["name"], json.loads(json.dumps(arguments, allow_nan=False)))


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)


def _cause(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
