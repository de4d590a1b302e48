"""From a response to the job that a sandbox runs."""

import ast
import json
import re
import textwrap
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlvr.stages.verify.code.sandbox.terms import Program

_OPENING = re.compile(r"(`{3,}+) ?([\w+#.-]*+)(?: [\w-]+=\S.*| ?\{.*\}|:\S+)?$")
"""A fence, its label, and attributes such as `title=x.py`."""
_CLOSING = re.compile(r"`++(?:\s*+|\s++\S++\s++\S.*)")
"""A fence with no label: at the end of its line, or before a sentence."""
_CLASS = re.compile(r"^[ \t]*+class ", re.MULTILINE)
_LONGEST_PARSED = 100_000
_PARSING = threading.Lock()
"""Neither `catch_warnings` nor Python 3.11's `ast.parse` is safe in several threads."""
_PYTHON_LABELS = ("py", "py3", "python", "python3")
_STATEMENT = re.compile(r"\b(?:def|class|import|lambda|return)\b|\b(?:print|input|write)\(")


@dataclass(frozen=True)
class Job:
    """Equal jobs have equal verdicts."""

    checks: str
    """From `encode_checks`; one string serves all the jobs of a problem."""
    readings: tuple[str, ...]
    fenced: bool
    stop_early: bool
    timeout: float

    def line(self) -> bytes:
        program = Program(readings=list(self.readings), fenced=self.fenced, timeout=self.timeout)
        return f"[{self.checks},{json.dumps(program)},{json.dumps(self.stop_early)}]\n".encode()


def extract_code(response: str, names: Sequence[str] = ()) -> tuple[str, bool]:
    """The last fenced block, or else the whole response; and whether it was fenced.

    A sample of output does not displace a program, nor an example of use one that defines
    the first of the `names` that the tests call.
    """
    lines = response.replace("\r\n", "\n").split("\n")
    opened, rest = _split_at_lone_fence(lines)
    blocks = [(label, code) for label, code in _blocks(rest) if code.strip()]
    if opened:
        blocks.insert(0, ("", opened))
    if blocks:
        code = max(reversed(blocks), key=lambda block: _plausibility(block, names))[1]
        return code, code is not opened
    # A prompt that opened the fence leaves only its end to the response.
    return _trim("\n".join(lines).rstrip().removesuffix("```")), False


def _split_at_lone_fence(lines: list[str]) -> tuple[str, list[str]]:
    """The program, if the first fence closes a block that was never opened; and the other lines."""
    first = next((index for index, line in enumerate(lines) if "```" in line), None)
    if first is None or not _CLOSING.fullmatch(lines[first][(end := lines[first].index("```")) :]):
        return "", lines
    code = _trim("\n".join([*lines[:first], lines[first][:end]]))
    is_program = _STATEMENT.search(code) and _is_python(code)
    return (code, lines[first + 1 :]) if is_program else ("", lines)


def _is_python(code: str) -> bool:
    """As a module or as a function's body. Prose before an opening fence is neither."""
    if len(code) > _LONGEST_PARSED:
        return False
    for source in (code, f"if 1:\n{code}", f"if 1:\n    {code}"):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            with _PARSING, warnings.catch_warnings(action="ignore"):
                ast.parse(source)
            return True
    return False


def _plausibility(block: tuple[str, str], names: Sequence[str]) -> tuple[bool, bool, bool]:
    """Whether the block may be Python, gives the function, and looks like a program at all."""
    label, code = block
    if label and label not in _PYTHON_LABELS:
        return False, False, False
    is_body = bool(re.search(r"\breturn\b", code)) and not re.search(r"\bdef ", code)
    gives_function = bool(names) and (is_body or _defines(code, names[0]))
    return True, gives_function, bool(label or _STATEMENT.search(code))


def _defines(code: str, name: str) -> bool:
    name = re.escape(name)
    return bool(re.search(rf"\b(?:def|class|as) +{name}\b|^{name} *=", code, re.MULTILINE))


def _blocks(lines: list[str]) -> list[tuple[str, str]]:
    blocks = []
    rest = iter(lines)
    for line in rest:
        fence_start = len(line.rstrip().rpartition("```")[0].rstrip("`"))
        opening = _OPENING.match(" ".join(line[fence_start:].split()))
        if not opening or "```" in line[:fence_start]:
            continue
        margin = line[: len(line) - len(line.lstrip())]  # Of a block inside a list item.
        body = []
        for inner in rest:
            if inner.lstrip().startswith(opening[1]):  # Prose may follow on the same line.
                break
            closes = inner.rstrip().endswith(opening[1])
            body.append((inner.rstrip().rstrip("`") if closes else inner).removeprefix(margin))
            if closes:
                break
        blocks.append((opening[2].lower(), _trim("\n".join(body))))
    return blocks


def _trim(code: str) -> str:
    """Without blank lines at either end; the first line keeps its indentation."""
    blank = code[: len(code) - len(code.lstrip())]
    return code[blank.rfind("\n") + 1 :].rstrip()


def readings(checks: dict[str, Any], code: str, fenced: bool) -> tuple[str, ...]:
    """The modules that `code` may stand for, likeliest first; none if it holds no program."""
    if not code:
        return ()
    whole = (code, textwrap.dedent(code)) if code[0].isspace() else (code,)
    if checks["kind"] == "stdin":
        return whole
    name = re.escape(checks["names"][0])
    if re.search(rf"\bdef {name}\(\s*self\b", code) and not _CLASS.search(code):
        return (f"class Solution:\n{_indented(code, '    ')}",)
    if _defines(code, checks["names"][0]):
        return whole
    stub = checks.get("stub", "")
    if header := re.search(rf"^([ \t]*)(?:async )?def {name}\b", stub, re.MULTILINE):
        margin = header[1] + "    "
        # A body as it stands, with its first line stripped, or with no indentation at all.
        bodies = (code, margin + code, _indented(code, margin))
        return tuple(f"{stub.rstrip()}\n{body}" for body in bodies)
    return whole if fenced or checks["names"][0] in code else ()


def _indented(code: str, margin: str) -> str:
    return textwrap.indent(textwrap.dedent(code), margin)
