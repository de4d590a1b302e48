"""Watching the processes that a test has started."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rlvr.flows.services.lifetime import is_alive
from support.workspaces import environment


@contextmanager
def started(workspace, words, log, **variables):
    """A command in a process group of its own. Whatever is left of it afterwards is killed."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in words],
            cwd=workspace,
            env=environment(**variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            root = psutil.Process(process.pid)
            survivors([root, *root.children(recursive=True)], seconds=0)
            process.wait()
        print(log.read_text()[-20_000:])


def processes_in(folder):
    """Those that work there, whether or not their parents are alive."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * Path(process.cwd()).is_relative_to(folder)
    return found


def prefect_servers(folder):
    found = set()
    for process in processes_in(folder):
        with suppress(psutil.Error, ProcessLookupError):
            # A server's fork, on its way to another program, has the same command line.
            if "rlvr.flows.services.prefect_process" in process.cmdline():
                found.add(os.getsid(process.pid))
    return found


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the process ended first"
        time.sleep(0.02)


def until(condition, seconds=120):
    """For what another thread is to bring about. The limit only ends a deadlock."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came"
        time.sleep(0.02)


def survivors(processes, seconds=30):
    """Those still running after a grace period. They are then killed, so that none leaks."""
    deadline = time.monotonic() + seconds
    while (alive := [each for each in processes if is_alive(each)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    commands = []
    for each in alive:
        with suppress(psutil.NoSuchProcess):
            commands.append(each.cmdline())
            each.kill()
    return commands
