"""The guard, on small programs that stand where DVC and a stage would."""

import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from rlvr.flows.services.dvc_guard import guarded
from rlvr.flows.services.lifetime import is_alive

DVC = """
import pathlib, subprocess, sys, time
subprocess.run([sys.executable, "rlvr"])
time.sleep(0.5)
pathlib.Path("dvc.lock").touch()
"""
STAGE = """
import os, pathlib, time
print(os.getpid(), flush=True)
while not pathlib.Path("done").exists():
    time.sleep(0.05)
time.sleep(1)
"""


@contextmanager
def dvc_and_stage(folder):
    (folder / "dvc").write_text(DVC)
    (folder / "rlvr").write_text(STAGE)
    with subprocess.Popen([sys.executable, "dvc"], cwd=folder, stdout=subprocess.PIPE) as dvc:
        try:
            yield dvc, psutil.Process(int(dvc.stdout.readline()))
        finally:
            (folder / "done").touch()


def test_the_stage_is_stopped_and_dvc_is_left_to_write_its_lock(tmp_path):
    with dvc_and_stage(tmp_path) as (dvc, stage):
        with guarded(dvc.pid):
            pass
        assert not is_alive(stage)
    assert dvc.returncode == 0 and (tmp_path / "dvc.lock").exists()


@pytest.mark.slow
def test_the_stage_of_a_killed_dvc_is_waited_for(tmp_path):
    with dvc_and_stage(tmp_path) as (dvc, stage):
        with guarded(dvc.pid):
            time.sleep(5)  # the guard starts, and looks once a second
            dvc.kill()
            dvc.wait()
            (tmp_path / "done").touch()
        assert not is_alive(stage)
