"""The cell that runs a model's program. Nothing here is trusted once the program has started."""

import atexit
import json
import os
import sys
from contextlib import suppress
from types import CodeType, CoroutineType, ModuleType
from typing import Any

from . import nodes
from .answering import Answerer, defined
from .terms import EXIT_UNREADABLE, LONG_INTEGER, RESULT

RECURSION_LIMIT = 105_000
"""Contest inputs have up to 100,000 items. A higher limit makes endless recursion slow to fail."""
_CACHED_CALL = 4
"""What one call counts against the limit, through `functools.cache`, `max` and a generator."""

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
""",
    "prelude",
    "exec",
)


def run(task: dict[str, Any]) -> None:
    program = _first_that_compiles(task["readings"])
    if "cache" in task["readings"][0]:
        sys.setrecursionlimit(_CACHED_CALL * RECURSION_LIMIT)
    # Only a stdin program is the main module: elsewhere a main block is the model's own demo.
    module = ModuleType("__main__" if task["kind"] == "stdin" else "solution")
    module.__file__ = sys.argv[0]
    sys.modules[module.__name__] = module
    scope = vars(module)
    if "seed" in task:  # a tool's script, whose output counts even if it then fails
        import random

        random.seed(task["seed"])
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if task["kind"] == "stdin":
        _run_script(program, scope)
        return
    if task["prelude"]:
        exec(CALL_PRELUDE, scope)
        for name in task["names"]:
            if name not in task["readings"][0]:  # Or any program would be a right `gcd`.
                scope.pop(name, None)
    scope |= nodes.NODES
    exec(task["helpers"], scope)
    exec(program, scope)
    if task["kind"] == "call":
        _call_once(scope, task)
    else:
        Answerer(scope, task).serve()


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


def _call_once(scope: dict[str, Any], task: dict[str, Any]) -> None:
    function = defined(scope, task["names"][0], methods=True)
    arguments = json.loads(task["arguments"], object_hook=_long_integer)
    has_nodes = "Node" in task["stub"] + task["readings"][0]
    parameters, returns = nodes.hints(function, task["stub"]) if has_nodes else ([], "")
    for index, hint in enumerate(parameters[: len(arguments)]):
        arguments[index] = nodes.from_lists(arguments[index], hint, scope)
    result = function(*arguments)
    if isinstance(result, CoroutineType):
        import asyncio

        result = asyncio.run(result)
    if task["in_place"] and arguments:
        result, returns = arguments[0], "".join(parameters[:1])
    if not task["writes_null"]:
        result = nodes.with_empty_lists(result, returns)
    text = json.dumps(result, default=_as_json)
    with os.fdopen(RESULT, "w") as file:
        file.write(text)


def _long_integer(record: dict[str, Any]) -> Any:
    return int(record[LONG_INTEGER]) if LONG_INTEGER in record else record


def _as_json(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        return value.tolist()
    return nodes.to_list(value) or {"not JSON": str(type(value))}
