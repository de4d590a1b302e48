"""The cell that runs a model's program. Nothing here is trusted once the program has started."""

import atexit
import json
import os
import sys
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from . import wire
from .terms import EXIT_UNREADABLE, RECEIVE, RESULT, SEND

# Call-based problems come from sites that put these in scope; their starter code counts on it.
CALL_PRELUDE = compile(
    """
import bisect, collections, copy, functools, heapq, itertools, math, operator, random, re
import string, sys
from bisect import *
from collections import *
from copy import deepcopy
from functools import *
from heapq import *
from itertools import *
from math import *
from typing import *
from builtins import pow
from collections import Counter, OrderedDict
sys.setrecursionlimit(100_000)
""",
    "prelude",
    "exec",
)


def run(task: dict[str, Any]) -> None:
    program = _first_that_compiles(task["readings"])
    # Only a stdin program is the main module: elsewhere a main block is the model's own demo.
    module = ModuleType("__main__" if task["kind"] == "stdin" else "solution")
    module.__file__ = sys.argv[0]
    sys.modules[module.__name__] = module
    scope = vars(module)
    if task["kind"] == "stdin":
        _run_script(program, scope)
    elif task["kind"] == "call":
        exec(CALL_PRELUDE, scope)
        exec(program, scope)
        _call_once(scope, task["name"], task["arguments"])
    else:
        exec(task["helpers"], scope)
        exec(program, scope)
        _answer_calls(scope)


def _first_that_compiles(readings: list[str]) -> CodeType:
    for source in readings:
        try:
            return compile(source, sys.argv[0], "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError) as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    os._exit(EXIT_UNREADABLE)


def _run_script(program: CodeType, scope: dict[str, Any]) -> None:
    """Ends as the interpreter would, without the cost of tearing down the whole heap."""
    try:
        exec(program, scope)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    _flush()
    scope.clear()  # Closes, and so flushes, the files that the program opened itself.
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError, OSError):  # Closed or replaced by the program.
            stream.flush()  # type: ignore[union-attr]


def _call_once(scope: dict[str, Any], name: str, arguments: list[Any]) -> None:
    owner = scope.get("Solution")
    function = getattr(owner(), name) if owner and hasattr(owner, name) else _defined(scope, name)
    result = json.dumps(function(*arguments), default=_as_json)
    with os.fdopen(RESULT, "w") as file:
        file.write(result)


def _as_json(value: Any) -> Any:
    return value.tolist() if type(value).__module__ == "numpy" else {"not JSON": str(type(value))}


def _answer_calls(scope: dict[str, Any]) -> None:
    calls, replies = os.fdopen(RECEIVE, "rb"), os.fdopen(SEND, "wb")
    while calls.peek(1):
        name, arguments, keywords = wire.receive(calls)
        try:
            wire.send(replies, ["returned", _defined(scope, name)(*arguments, **keywords)])
        except MemoryError:
            raise
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
            builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            wire.send(replies, ["raised", builtin.__name__])


def _defined(scope: dict[str, Any], name: str) -> Any:
    if name not in scope:
        sys.exit(f"the program does not define {name}")
    return scope[name]
