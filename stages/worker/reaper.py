"""Ends a local Ray's agents when this process ends, even by SIGKILL.

The kernel does that for Ray's daemons, but their agents would go on calling them for minutes.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def reaping_agents() -> Iterator[None]:
    """Enter once Ray has started."""
    agents: list[psutil.Process] = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            agents += child.children() if child.name() == "raylet" else []
    command = [sys.executable, "-P", __file__, *(str(agent.pid) for agent in agents)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _reap(pids: list[int]) -> None:
    processes = []  # psutil signals no later process that is given the same id
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(pid))
    sys.stdin.read()  # the pipe closes however the parent ends
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _reap([int(word) for word in sys.argv[1:]])
