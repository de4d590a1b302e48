import fcntl
import subprocess
import sys
import threading

import pytest

from rlvr.flows.services.exclusive import exclusively, is_idle

HOLD = """
import pathlib, sys
from rlvr.flows.services.exclusive import exclusively
with exclusively(pathlib.Path.cwd()):
    print(flush=True)
    sys.stdin.read()
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def test_a_second_run_waits_and_starts_when_the_first_is_killed(tmp_path, capsys):
    with subprocess.Popen([sys.executable, "-c", HOLD], cwd=tmp_path, **PIPES) as first:
        first.stdout.readline()
        threading.Timer(0.5, first.kill).start()
        with exclusively(tmp_path):
            assert first.poll() is not None
    assert capsys.readouterr().out.count("waiting for another run") == 1


def test_the_lock_and_a_plain_flock_exclude_each_other(tmp_path):
    """An earlier release may be at work in the same workspace, and it uses flock."""
    with exclusively(tmp_path):
        earlier = (tmp_path / ".rlvr" / "workspace.lock").open("w")
        with pytest.raises(BlockingIOError):
            fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with earlier:
        fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not is_idle(tmp_path)
    assert is_idle(tmp_path)


@pytest.mark.parametrize(
    ("words", "is_work"), [("dvc repro", True), ("rlvr train", True), ("rlvr serve", False)]
)
def test_commands_that_take_no_lock_occupy_their_own_workspace_only(tmp_path, words, is_work):
    program, argument = words.split()
    (tmp_path / program).write_text("print(flush=True); input()")
    (tmp_path / "inner").mkdir()
    with subprocess.Popen([sys.executable, program, argument], cwd=tmp_path, **PIPES) as process:
        process.stdout.readline()
        idle = is_idle(tmp_path), is_idle(tmp_path / "inner")
        process.communicate(b"\n")
    assert idle == (not is_work, True)
    assert is_idle(tmp_path)
