"""The cell that runs a problem's function tests against a program in another cell."""

import os
import sys
from functools import partial
from typing import Any, NoReturn

from . import wire
from .terms import PROGRAM_GONE, RECEIVE, RESULT, SEND

# What a test may expect a program to raise. StopIteration would end a test's loop as a success.
_RAISABLE = {
    kind.__name__: kind
    for kind in (
        ArithmeticError,
        AssertionError,
        AttributeError,
        IndexError,
        KeyError,
        LookupError,
        NotImplementedError,
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    )
}


class _Remote:
    def __init__(self) -> None:
        self._replies, self._calls = os.fdopen(RECEIVE, "rb"), os.fdopen(SEND, "wb")
        self.was_called = False

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        self.was_called = True
        try:
            wire.send(self._calls, [name, arguments, keywords])
            how, value = wire.receive(self._replies)
            if how == "returned":
                return value
            raised = _RAISABLE.get(value, Exception)
        except (EOFError, BrokenPipeError):
            _stop(PROGRAM_GONE)
        except OverflowError:
            _stop("limit")
        except MemoryError:
            _stop("memory")
        except Exception:
            _stop("error")
        raise raised("raised by the program")


def run(task: dict[str, Any]) -> None:
    remote = _Remote()
    scope: dict[str, Any] = {"__name__": "tests"}
    exec(task["helpers"], scope)
    scope |= {name: partial(remote.call, name) for name in task["names"]}
    exec(task["setup"], scope)
    for test in task["tests"]:
        status = _status(test, scope)
        _record(status)
        if status != "correct" and task["stop_early"]:
            return
    if not remote.was_called:
        sys.exit("the tests never call the program")


def _status(test: str, scope: dict[str, Any]) -> str:
    try:
        exec(test, scope)
    except AssertionError:
        return "wrong"
    except MemoryError:
        return "memory"
    except Exception:
        return "error"
    return "correct"


def _record(status: str) -> None:
    os.write(RESULT, f"{status}\n".encode())


def _stop(status: str) -> NoReturn:
    """Exits instead of raising, as a test's bare `except` could take an exception for a pass."""
    _record(status)
    os._exit(0)
