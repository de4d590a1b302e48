"""However a run is stopped in mid-training, nothing of it stays behind."""

import os
import re
import signal
from contextlib import contextmanager

import pytest

from support.first_run import ENDLESS
from support.processes import prefect_servers, processes_in, started, survivors, wait_for
from support.workspaces import OWN_SERVER, command, configure

pytestmark = pytest.mark.slow


@contextmanager
def in_mid_training(workspace, words, log):
    configure(workspace, ENDLESS)
    with started(workspace, words.split(), log, **OWN_SERVER) as process:
        wait_for(lambda: any(workspace.glob(".rlvr/runs/*/summaries/0005.json")), process)
        assert len(prefect_servers(workspace)) == 1
        yield process


@pytest.mark.parametrize(
    ("words", "send", "number"),
    [
        pytest.param("rlvr train", os.killpg, signal.SIGINT, id="train-ctrl-c"),
        pytest.param("rlvr train", os.kill, signal.SIGTERM, id="train-term"),
        pytest.param("rlvr train", os.kill, signal.SIGKILL, id="train-kill"),
        pytest.param("rlvr run", os.killpg, signal.SIGINT, id="run-ctrl-c"),
        pytest.param("rlvr run", os.kill, signal.SIGTERM, id="run-term"),
        pytest.param("rlvr run", os.kill, signal.SIGKILL, id="run-kill"),
        pytest.param("rlvr compare grpo+hadw grpo", os.kill, signal.SIGKILL, id="compare-kill"),
        pytest.param("dvc repro", os.kill, signal.SIGKILL, id="dvc-kill"),
    ],
)
def test_a_stopped_run_leaves_no_process_and_no_traceback(
    finished_workspace, tmp_path, words, send, number
):
    with in_mid_training(finished_workspace, words, tmp_path / "output") as process:
        family = processes_in(finished_workspace)
        send(process.pid, number)
        assert len(family) >= 3  # with a Prefect server and the reward's worker
        assert survivors(family) == survivors(processes_in(finished_workspace), seconds=0) == []
        assert process.wait() != 0
    assert "Traceback" not in (tmp_path / "output").read_text()
    if number == signal.SIGKILL:  # no lock is left that would block the next command
        command(finished_workspace, "rlvr", "run", "stamp")


@pytest.mark.parametrize("words", ["rlvr run", "dvc repro"])
def test_a_workspace_that_is_moved_gets_one_line_and_is_not_made_again(
    finished_workspace, tmp_path, words
):
    with in_mid_training(finished_workspace, words, tmp_path / "output") as process:
        moved = finished_workspace.rename(tmp_path / "moved")
        assert process.wait(120) != 0
        assert survivors(processes_in(moved)) == []
    output = (tmp_path / "output").read_text()
    (line,) = re.findall(r"(?m)^error: .*", output)
    assert f"{finished_workspace} was moved" in line and "Traceback" not in output
    assert not finished_workspace.exists()
