"""From a response to the job that a sandbox runs."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlvr.stages.verify.code.sandbox.terms import Program

_OPENING = re.compile(r"(`{3,}+) ?([\w+#.-]*+)(?: [\w-]+=\S.*| ?\{.*\}|:\S+)?$")
"""A fence, its label, and attributes such as `title=x.py`."""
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


def encode_checks(checks: dict[str, Any]) -> str:
    """Reference solutions never enter the sandbox, except to be graded."""
    return json.dumps({key: value for key, value in checks.items() if key != "solutions"})


def extract_code(response: str, names: Sequence[str] = ()) -> tuple[str, bool]:
    """The last fenced block, or else the whole response; and whether it was fenced.

    A sample of output does not displace a program, nor an example of use one that defines
    the first of the `names` that the tests call.
    """
    lines = response.replace("\r\n", "\n").split("\n")
    blocks = [(label, code) for label, code in _blocks(lines) if code.strip()]
    if blocks:
        return max(reversed(blocks), key=lambda block: _plausibility(block, names))[1], True
    # A prompt that opened the fence leaves only its end to the response.
    return _trim("\n".join(lines).rstrip().removesuffix("```")), False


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
    if re.search(rf"\bdef {name}\(\s*self\b", code) and "class " not in code:
        return (f"class Solution:\n{_indented(code, '    ')}",)
    if _defines(code, checks["names"][0]):
        return whole
    stub = checks.get("stub", "")
    if header := re.search(rf"^([ \t]*)def {name}\b", stub, re.MULTILINE):
        margin = header[1] + "    "
        # A body as it stands, with its first line stripped, or with no indentation at all.
        bodies = (code, margin + code, _indented(code, margin))
        return tuple(f"{stub.rstrip()}\n{body}" for body in bodies)
    return whole if fenced or checks["names"][0] in code else ()


def _indented(code: str, margin: str) -> str:
    return textwrap.indent(textwrap.dedent(code), margin)
