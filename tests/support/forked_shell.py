"""A shell for DVC whose `rlvr` commands fork from a process that has done the imports.

DVC runs each stage as `$SHELL -c "rlvr STAGE"`. With a tiny model, most of that is importing.
The forked stage has the shell's folder, variables and streams, gets its signals, and dies with it.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager, suppress

from support.kills import forking

CLIENT = """#!{python}
import json, os, signal, socket, sys

with socket.socket(socket.AF_UNIX) as stage:
    stage.connect({address!r})
    socket.send_fds(stage, [b"."], [1, 2])
    request = json.dumps([sys.argv[-1].split(), os.getcwd(), dict(os.environ)])
    stage.sendall(request.encode() + b"\\n")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stage.send(bytes([number])))
    sys.exit((stage.recv(1) or b"\\x01")[0])
"""


@contextmanager
def forked_shell(folder):
    """Yields the shell's path. Its name makes `rlvr run` take it for a stage."""
    shell, address = folder / "rlvr", str(folder / "socket")
    shell.write_text(CLIENT.format(python=sys.executable, address=address))
    shell.chmod(0o755)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        threading.Thread(target=_accept, args=[listener], daemon=True).start()
        yield str(shell)
        listener.shutdown(socket.SHUT_RDWR)


def _accept(listener):
    with suppress(OSError):
        while True:
            with listener.accept()[0] as shell:
                forking().Process(target=_stage, args=[shell]).start()


def _stage(shell):
    from rlvr.flows.cli import main

    for number, descriptor in enumerate(socket.recv_fds(shell, 1, 2)[1], 1):
        os.dup2(descriptor, number)
    messages = shell.makefile("rb")
    if not (request := messages.readline()):
        return  # the shell was killed first
    sys.argv, folder, variables = json.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    threading.Thread(target=_pass_signals, args=[messages], daemon=True).start()
    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        shell.send(bytes([bool(end.code)]))


def _pass_signals(messages):
    with suppress(ConnectionError):
        while number := messages.read(1):
            os.kill(os.getpid(), number[0])
    os.kill(os.getpid(), signal.SIGKILL)
