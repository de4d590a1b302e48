"""What the grader, the server and the cells agree on."""

import json
from typing import Any, Literal, NotRequired, TypedDict

Status = Literal["correct", "wrong", "error", "timeout", "memory", "limit", "no_code", "loose"]
"""`loose` is a pass that took True for 1, or read a changed argument. The grader settles it."""
PASSES = ("correct", "loose")

FILE_BYTES = 32 * 2**20
"""The most that a program may print, return in one call, or keep in its scratch folder."""
OUTPUT_BYTES = 2**16
MAX_FILES = 64
MAX_THREADS = 64

# A cell's descriptors after the standard three. The last two join a program to its tests.
TASK, RESULT, RECEIVE, SEND = 3, 4, 5, 6

# A program can choose its exit code, so a code only ever tells one failure from another.
EXIT_ERROR, EXIT_MEMORY, EXIT_UNREADABLE = 1, 101, 102

PROGRAM_GONE = "gone"
"""The tests' last word when the program ended under them; how it ended gives the status."""

LONG_INTEGER = "long integer"
"""The one key of a record that stands for an integer of more than `_MOST_DIGITS`."""
_MOST_DIGITS = 4300


def from_json_text(text: str | bytes) -> Any:
    """Long integers stay digits: Python refuses to convert them, as it takes quadratic time."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        return json.loads(text, parse_int=_integer)


def _integer(digits: str) -> int | dict[str, str]:
    return {LONG_INTEGER: digits} if len(digits.lstrip("-")) > _MOST_DIGITS else int(digits)


class Settings(TypedDict):
    modules: dict[str, str]
    """The file of each module that can be imported beside the standard library."""
    scratch: str
    landlock: bool
    """Use Landlock where the kernel has it."""
    seccomp: bool
    memory_bytes: int
    float_tolerance: float


class Program(TypedDict):
    readings: list[str]
    """Ways to make a module of the response. The first that compiles is run."""
    fenced: bool
    """The response marked it as code, so failing to compile is an error and not `no_code`."""
    timeout: float
    """CPU seconds for one run: one case, or all function tests together."""


class Report(TypedDict):
    statuses: list[Status]
    """One for each test that was run, in order; never empty."""
    detail: str
    """The program's last line of standard error, for people only."""
    cpu_seconds: float
    """Of the longest run, by the kernel's count."""
    output: NotRequired[str]
    """The start of what a script printed. A script has no tests, and is `correct` if it ends."""
