"""`rlvr train` in a process that is killed with SIGKILL at a chosen moment."""

import multiprocessing
import os
import re
import signal
import sys
import threading
import time

import psutil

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


def rlvr_train(workspace, pattern=None, occurrence=1, delay=0.0, touched=None):
    """Run the command and return its exit status.

    With a pattern, it dies `delay` seconds after it touches a matching path for the nth time.
    `touched` is a shared integer that counts those times.
    Processes fork from one that has only done the imports, which saves each ten seconds.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preload"])
    touched = context.RawValue("i") if touched is None else touched
    arguments = (workspace, dict(os.environ), pattern, occurrence, delay, touched)
    process = context.Process(target=_main, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _main(workspace, environment, pattern, occurrence, delay, touched):
    from rlvr.flows.cli import main

    os.environ.update(environment)
    os.chdir(workspace)

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        if event in FILE_EVENTS and re.search(pattern, str(arguments[0])):
            touched.value += 1
            if touched.value == occurrence:
                threading.Timer(delay, die).start() if delay else die()

    if pattern:
        sys.addaudithook(watch)
    sys.argv = ["rlvr", "train"]
    main()


def results(workspace):
    """The published weights, optimiser state and tables."""
    files = contents(workspace / "artifacts")
    assert {"policy/model.safetensors", "advantages/0001.parquet"} <= files.keys()
    return files


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the process ended first"
        time.sleep(0.02)


def survivors(processes, seconds=20):
    """Those still running after a grace period. They are then killed, so that none leaks."""
    deadline = time.monotonic() + seconds
    while (alive := [each for each in processes if is_alive(each)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    commands = [each.cmdline() for each in alive]
    for each in alive:
        each.kill()
    return commands


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
