"""An `rlvr` command in a process that can be killed with SIGKILL at a chosen moment."""

import multiprocessing
import os
import re
import signal
import sys
import threading
from typing import NamedTuple

from support.workspaces import contents

STATEFUL = {
    "train.iterations": 6,
    "update.warmup_iterations": 3,
    "update.kl": 0.05,
    "update.minibatches": 2,
    "advantage.hadw.anchor": "kalman",
}
"""Settings under which every piece of a run's state matters."""
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "shutil.copyfile", "shutil.rmtree"}


class Moment(NamedTuple):
    """`delay` seconds after a path that matches the pattern is touched for the nth time."""

    pattern: str
    occurrence: int = 1
    delay: float = 0.0


def forking():
    """Its processes fork from one that has only done the imports, which saves each ten seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preload"])
    return context


def rlvr(workspace, *words, kill_at=None, touched=None):
    """Run the command and return its exit status.

    `touched` is a shared integer that counts the times that the moment's pattern matched.
    """
    context = forking()
    touched = context.RawValue("i") if touched is None else touched
    arguments = (workspace, words, dict(os.environ), kill_at, touched)
    process = context.Process(target=_main, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _main(workspace, words, environment, moment, touched):
    from rlvr.flows.cli import main

    os.environ.update(environment)
    os.chdir(workspace)

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        if event in FILE_EVENTS and re.search(moment.pattern, str(arguments[0])):
            touched.value += 1
            if touched.value == moment.occurrence:
                threading.Timer(moment.delay, die).start() if moment.delay else die()

    if moment:
        sys.addaudithook(watch)
    sys.argv = ["rlvr", *map(str, words)]
    main()


def results(workspace):
    """The published weights, optimiser state and tables."""
    files = contents(workspace / "artifacts")
    assert {"policy/model.safetensors", "advantages/0001.parquet"} <= files.keys()
    return files
