"""`rlvr train` with two workers on a Ray of its own, which is killed in mid-run."""

import ipaddress
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

from rlvr.flows.run.spec import Spec
from rlvr.flows.services.lifetime import is_alive
from rlvr.stages.artifacts.batch import Batch
from support.batches import token_lists
from support.flows import prepare, train
from support.processes import survivors
from support.workspaces import configure, environment, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect", "plain_flows")]
ENDLESS = {"train.iterations": 500, "train.patience": 500}


@contextmanager
def training(workspace, log, until):
    """Yields the driver's descendants once `until()` holds. None may outlive its kill."""
    with log.open("w") as output:
        driver = subprocess.Popen(
            ["rlvr", "train"], cwd=workspace, env=environment(), stdout=output, stderr=output
        )
    try:
        while not until():
            assert driver.poll() is None, log.read_text()
            time.sleep(0.1)
        family = psutil.Process(driver.pid).children(recursive=True)
        yield family
    finally:
        driver.kill()
        driver.wait()
    assert survivors(family) == []


def running(family, words):
    return [each for each in filter(is_alive, family) if words in " ".join(each.cmdline())]


def listening_hosts(family):
    sockets = (each for process in filter(is_alive, family) for each in process.net_connections())
    hosts = (each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN)
    return {ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts}


def sampled_tokens(workspace):
    files = sorted((workspace / "artifacts/rollouts").iterdir())
    return [token_lists(Batch(file)) for file in files]


def test_a_run_outlives_a_killed_driver(new_workspace, tmp_path, capsys):
    workspace, log = new_workspace(ENDLESS | {"cluster.workers": 2}), tmp_path / "log"
    prepare(workspace)
    journal = Spec(workspace).journal

    with training(workspace, log, journal.checkpoint(2).exists) as family:
        assert {host.is_loopback for host in listening_hosts(family)} == {True}
        assert running(family, "raylet/raylet") and not running(family, "dashboard.py")
        assert len(running(family, "ray::Actor")) == 2

    reached = max(journal.checkpoints())
    configure(workspace, {"cluster.workers": 1, "train.iterations": reached + 3})
    train(workspace)
    assert f"resuming at {reached + 1}" in capsys.readouterr().out
    unbroken = train_here(new_workspace(ENDLESS | {"train.iterations": reached + 3}))
    assert sampled_tokens(workspace) == sampled_tokens(unbroken)
