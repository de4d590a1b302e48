"""Answers jobs from the grader, as JSON lines on standard input and output, until that closes."""

import json
import shutil
import signal
import sys
from contextlib import ExitStack, closing

from .confine import hide_memory
from .judge import Judge
from .spawner import SandboxFault
from .terms import Settings


def serve(settings: Settings) -> None:
    """A fault ends the server, with the reason as its last line of standard error."""
    hide_memory()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to stop"))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, no cell could be awaited.
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, settings["scratch"], ignore_errors=True)
        judge = cleanup.enter_context(closing(Judge(settings)))
        try:
            while line := sys.stdin.buffer.readline():
                print(json.dumps(judge.judge(*json.loads(line))), flush=True)
        except (SandboxFault, ConnectionError) as fault:
            sys.exit(str(fault))
