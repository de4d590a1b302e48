"""What the grader, the server and the cells agree on."""

from typing import Literal, TypedDict

Status = Literal["correct", "wrong", "error", "timeout", "memory", "limit", "no_code"]

FILE_BYTES = 32 * 2**20
"""The most that a program may print, return in one call, or keep in its scratch folder."""
MAX_FILES = 64
MAX_THREADS = 64

# A cell's descriptors after the standard three. The last two join a program to its tests.
TASK, RESULT, RECEIVE, SEND = 3, 4, 5, 6

# A program can choose its exit code, so a code only ever tells one failure from another.
EXIT_ERROR, EXIT_MEMORY, EXIT_UNREADABLE = 1, 101, 102

PROGRAM_GONE = "gone"
"""The tests' last word when the program ended under them; how it ended gives the status."""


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
