"""However a run is stopped, nothing of it stays behind."""

import os
import re
import signal
from contextlib import contextmanager

import pytest

from rlvr.flows.services.exclusive import is_idle
from support.first_run import ENDLESS
from support.processes import prefect_servers, processes_in, started, survivors, wait_for
from support.workspaces import OWN_SERVER, command, configure

pytestmark = pytest.mark.slow
SLOW_REWARD = """
import pathlib, time
def brief(response, row):
    pathlib.Path("grading").touch()
    time.sleep(4)
    return 0
"""


@contextmanager
def in_mid_training(workspace, words, log):
    configure(workspace, ENDLESS)
    with started(workspace, words.split(), log, **OWN_SERVER) as process:
        wait_for(lambda: any(workspace.glob(".rlvr/runs/*/summaries/0004.json")), process)
        assert len(prefect_servers(workspace)) == 1
        yield process


def assert_stops_cleanly(workspace, process, send, number, log):
    family = processes_in(workspace)
    send(process.pid, number)
    assert len(family) >= 3  # with a Prefect server and the reward's worker
    assert survivors(family) == survivors(processes_in(workspace), seconds=0) == []
    assert process.wait() != 0
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("words", ["rlvr run", "rlvr compare grpo+hadw grpo"])
def test_a_kill_in_mid_training_leaves_no_process_and_no_lock(finished_workspace, tmp_path, words):
    with in_mid_training(finished_workspace, words, tmp_path / "log") as process:
        assert_stops_cleanly(finished_workspace, process, os.kill, signal.SIGKILL, tmp_path / "log")
    assert is_idle(finished_workspace)
    command(finished_workspace, "dvc", "repro", "stamp")


@pytest.mark.parametrize(
    ("words", "send", "number"),
    [
        pytest.param("rlvr verify", os.killpg, signal.SIGINT, id="stage-ctrl-c"),
        pytest.param("rlvr verify", os.kill, signal.SIGTERM, id="stage-term"),
        pytest.param("rlvr verify", os.kill, signal.SIGKILL, id="stage-kill"),
        pytest.param("rlvr run", os.killpg, signal.SIGINT, id="run-ctrl-c"),
        pytest.param("rlvr run", os.kill, signal.SIGTERM, id="run-term"),
        pytest.param("dvc repro", os.kill, signal.SIGKILL, id="dvc-kill"),
    ],
)
def test_a_stopped_stage_leaves_no_process_and_no_traceback(
    finished_workspace, tmp_path, words, send, number
):
    """All stages stop alike, and `verify` is the quickest to start."""
    (finished_workspace / "own.py").write_text(SLOW_REWARD)
    with started(finished_workspace, words.split(), tmp_path / "log", **OWN_SERVER) as process:
        wait_for((finished_workspace / "grading").exists, process)
        assert_stops_cleanly(finished_workspace, process, send, number, tmp_path / "log")


def test_a_workspace_that_is_moved_gets_one_line_and_is_not_made_again(
    finished_workspace, tmp_path
):
    with in_mid_training(finished_workspace, "rlvr run", tmp_path / "output") as process:
        moved = finished_workspace.rename(tmp_path / "moved")
        assert process.wait(120) != 0
        assert survivors(processes_in(moved)) == []
    output = (tmp_path / "output").read_text()
    (line,) = re.findall(r"(?m)^error: .*", output)
    assert f"{finished_workspace} was moved" in line and "Traceback" not in output
    assert not finished_workspace.exists()
