"""The program that loads the user's environments once, and forks for each episode.

So one episode can hang, crash or draw from `random` with no effect on another. Its standard input
is a socket, over which it is sent another socket for each episode.
"""

import json
import os
import random
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from rlvr.stages.episodes import built_in
from rlvr.stages.episodes.terms import CALCULATOR, ERROR, Fault
from rlvr.stages.episodes.tools import Tool, answer
from rlvr.stages.episodes.worlds import World, make_world, world_to_describe
from rlvr.stages.errors import UserError
from rlvr.stages.printable import one_line
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.pool_worker import described

Factories = dict[str | None, Callable[[], Any] | None]


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with control.makefile("rw") as lines:
        try:
            loaded = _load(*json.loads(lines.readline()))
        except UserError as error:
            print(json.dumps({"refusal": one_line(str(error))}), file=lines)
            return
        print(json.dumps({"result": "ready"}), file=lines)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps them
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        sys.stdout.flush()
        with socket.socket(fileno=descriptors[0]) as connection:
            if os.fork() == 0:
                try:
                    control.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _serve(connection, *loaded)
                    _end_descendants()
                finally:
                    os._exit(0)


def _load(
    environments: list[str], tools: list[str], snapshot: dict[str, Any]
) -> tuple[Factories, dict[str, Tool]]:
    code = UserCode.from_snapshot(snapshot)
    random.seed(0)  # for what a file draws as it is imported
    factories: Factories = {None: None, CALCULATOR: built_in.Calculator}
    factories |= {name: code.function(name) for name in environments if name not in factories}
    named = {t.rpartition(":")[2]: built_in.TOOLS.get(t) or code.function(t) for t in tools}
    # Each fork would otherwise pay for the imports of a first call.
    trial = {"function": {"name": "", "arguments": {"expression": "1"}}}
    answer({"": built_in.calculator}, [trial])
    return factories, named


def _serve(connection: socket.socket, factories: Factories, tools: dict[str, Tool]) -> None:
    """A line of JSON is a method of `World` with its arguments. `make` or `describe` is first."""
    lines = connection.makefile("rw")
    print(os.getpid(), file=lines, flush=True)
    world: World | None = None

    def call(method: str, *arguments: Any) -> Any:
        nonlocal world
        if method == "describe":
            world = world_to_describe(factories[arguments[0]], tools)
            return world.schemas()
        if method == "make":
            world = make_world(factories[arguments[0]], tools, *arguments[1:])
            return None
        return getattr(world, method)(*arguments) if world else None

    while line := lines.readline():
        method, *arguments = json.loads(line)
        try:
            reply = {"result": call(method, *arguments)}
        except Fault as fault:
            reply = {"fault": fault.args}
        except UserError as error:
            reply = {"fault": (ERROR, f"cannot be used: {str(error).removesuffix('.')}")}
        except BaseException as error:
            where = "as it was made" if world is None else f"in {method}"
            reply = {"fault": (ERROR, f"raised {described(error)} {where}")}
        with suppress(ValueError, OSError):
            sys.stdout.flush()
        print(json.dumps(reply), file=lines, flush=True)


def _end_descendants() -> None:
    """What an episode has started would otherwise pile up until the run ends."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)  # raises where there is none, and costs less than a search
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    main()
