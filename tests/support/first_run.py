"""A new user's bare `dvc repro`, watched: the costliest set-up, so it answers many questions.

The user has no server, a proxy that is not told to spare loopback, and `*.lock` in git's global
ignore file.
"""

import json
import select
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from support.processes import prefect_servers, processes_in, started, survivors
from support.workspaces import OWN_SERVER, command, configure, tiny_workspace, without_imports

ENDLESS = {"train.iterations": 9999, "train.patience": 9999}


@dataclass
class FirstRun:
    workspace: Path
    output: str
    """With Python's profile of every import."""
    servers: int
    survivors: list
    proxy_was_called: bool
    git_status: str

    @classmethod
    def read(cls, folder):
        output = (folder / "output").read_text()
        seen = json.loads((folder / "seen.json").read_text())
        assert seen.pop("status") == 0, without_imports(output)
        return cls(folder / "workspace", output, **seen)


def with_own_reward(workspace):
    """It runs in a process of its own: one more that could be left behind."""
    (workspace / "own.py").write_text("def brief(response, row):\n    return len(response) < 3\n")
    configure(workspace, {"verify.rewards": {"brief": {"function": "own.py:brief", "weight": 0.1}}})
    return workspace


def ignoring_locks(folder):
    """Variables for a user whose global git ignore file has `*.lock`."""
    (folder / "git").mkdir()
    (folder / "git/ignore").write_text("*.lock\n")
    return {"XDG_CONFIG_HOME": str(folder), "HOME": str(folder), "GIT_CONFIG_GLOBAL": None}


def run_first(folder, model):
    workspace, servers = with_own_reward(tiny_workspace(folder / "workspace", model)), set()
    git = ignoring_locks(folder)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        user = dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"], address)
        user |= {"NO_PROXY": None, "no_proxy": None, "PYTHONPROFILEIMPORTTIME": "1"}
        with started(
            workspace, ["dvc", "repro"], folder / "output", **user, **git, **OWN_SERVER
        ) as dvc:
            while not (called := _has_caller(proxy)) and dvc.poll() is None:
                servers |= prefect_servers(workspace)
                time.sleep(0.5)
        seen = {
            "status": dvc.returncode,
            "servers": len(servers),
            "survivors": survivors(processes_in(workspace)),
            "proxy_was_called": called or _has_caller(proxy),
            "git_status": command(workspace, "git", "status", "--short", **git).stdout,
        }
    (folder / "seen.json").write_text(json.dumps(seen))


def _has_caller(listener):
    return bool(select.select([listener], [], [], 0)[0])
