"""The program that each process of a Pool runs."""

import json
import os
import pkgutil
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, TextIO

from rlvr.stages.errors import UserError

NETWORK_ERRORS = re.compile(r"Connect|ReadTimeout|NetworkError|URLError|gaierror")

Reply = Callable[[dict[str, Any]], None]


def main() -> None:
    jobs, reply = take_pipes()
    factory, arguments, seconds = json.loads(jobs.readline())
    handler = start(factory, arguments, reply)
    for line in jobs:
        reply(_run(handler, json.loads(line), seconds))


def start(factory: str, arguments: list[Any], reply: Reply) -> Callable[..., Any]:
    try:
        handler: Callable[..., Any] = pkgutil.resolve_name(factory)(*arguments)
    except UserError as error:
        reply({"refusal": "\n".join(map(_as_text, str(error).split("\n")))})
        sys.exit()
    reply({"result": "ready"})
    return handler


def take_pipes() -> tuple[TextIO, Reply]:
    """Move the pipes out of the way of a handler that prints or reads."""
    jobs, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(message: dict[str, Any]) -> None:
        sys.stdout.flush()
        print(json.dumps(message), file=replies, flush=True)

    return jobs, reply


def failure(error: BaseException) -> dict[str, Any]:
    return {"failure": {"kind": _kind(error), "message": f"raised {described(error)}"}}


def _run(handler: Callable[..., Any], arguments: list[Any], seconds: float) -> dict[str, Any]:
    # With no handler for SIGPROF, the kernel ends the process once it has used this much CPU.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        result = handler(*arguments)
        return {"result": event_loop()(result) if isinstance(result, Awaitable) else result}
    except BaseException as error:
        return failure(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@cache
def event_loop() -> Callable[[Awaitable[Any]], Any]:
    """One for all jobs, since a client that the user's module keeps is bound to its first."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete


def _kind(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "memory"
    cause = error.__cause__ or error.__context__
    return "unreachable" if any(map(_is_network_error, filter(None, (error, cause)))) else "error"


def _is_network_error(error: BaseException) -> bool:
    """By name, since each HTTP client has errors of its own."""
    answer = getattr(error, "response", None)
    status = getattr(answer, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    names = (kind.__name__ for kind in type(error).__mro__)
    return not isinstance(error, BrokenPipeError) and any(map(NETWORK_ERRORS.search, names))


def described(error: BaseException) -> str:
    """One line that is the same on every machine, because it is stored."""
    text = f"{type(error).__name__}: {error}".replace(f"{Path.cwd()}{os.sep}", "")
    text = re.sub(r" at 0x[0-9a-f]+", "", " ".join(text.split()))
    return _as_text(text.removesuffix(":").encode(errors="replace").decode()[:200])[:200]


def _as_text(line: str) -> str:
    """Control characters are spelled out, or a terminal would obey them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


if __name__ == "__main__":
    main()
