"""The SLURM scripts under bash, with stand-ins for all that they call; and the Dockerfile's tag."""

import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.processes import processes_in, started, survivors, wait_for

ROOT = Path(__file__).parents[2]
ONE, SEVERAL = (ROOT / f"deploy/slurm/{name}.sbatch" for name in ("one-node", "several-nodes"))
both = pytest.mark.parametrize("script", [ONE, SEVERAL], ids=lambda script: script.stem)
JOB = {
    "SLURM_JOB_ID": "17",
    "SLURM_JOB_NODELIST": "n[1-3]",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_GPUS_ON_NODE": "4",
    "SLURMD_NODENAME": "n1",
    **dict.fromkeys(["SLURM_RESTART_COUNT", "MAX_RESTARTS", "HEAD_ADDRESS", "HF_HUB_OFFLINE"]),
}
STAND_INS = {
    "scontrol": """
        [[ $1 == show ]] && exec echo "JobId=17 PreemptTime=${PREEMPTED:-None}"
        echo "scontrol $*" >> calls
    """,
    "srun": """
        options=
        while [[ $1 == --* ]]; do options+=" $1"; shift; done
        echo "srun$options" >> calls
        SLURM_LAUNCH_NODE_IPADDR=10.0.0.1 exec "$@"
    """,
    "ray": 'echo "ray $*" >> calls; exec sleep 60',
    # Either `ray start` for the head, or the wait for a number of nodes.
    "python3": """
        shift 2
        [[ $1 == start ]] && exec ray "$@"
        [[ $1 == "$MISSING_NODE" ]] && exit 124
        until (($(grep -cs '^ray start' calls) + 0 >= ($1 > 1 ? 2 : 1))); do sleep 0.01; done
    """,
    "rlvr": """
        env > variables
        echo "rlvr $*" >> calls
        [[ $STATUS ]] && exit "$STATUS"
        exec sleep 60
    """,
}


@pytest.fixture
def workspace(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "params.yaml").write_text("cluster:\n  workers: 12\n  address: auto\n")
    (tmp_path / "calls").touch()
    return tmp_path


@contextmanager
def job(workspace, script, *arguments, **variables):
    """However it ends, it may leave no process."""
    path = os.pathsep.join([str(workspace), os.environ["PATH"]])
    variables = JOB | {"PATH": path} | variables
    try:
        with started(workspace, ["bash", script, *arguments], workspace / "log", **variables) as it:
            yield it
    finally:
        left = survivors(processes_in(workspace), seconds=0)
    assert left == []


def finished(workspace, script, *arguments, **variables):
    with job(workspace, script, *arguments, **{"STATUS": "0"} | variables) as process:
        return process.wait(30)


def signalled(workspace, script, number, **variables):
    with job(workspace, script, **variables) as process:
        wait_for(lambda: calls(workspace, "rlvr"), process)
        process.send_signal(number)
        return process.wait(30)


def calls(workspace, program):
    lines = (workspace / "calls").read_text().splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{program} ")]


def variables_of_run(workspace):
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", (workspace / "variables").read_text()))


@both
def test_slurm_is_asked_to_requeue_to_append_and_to_warn_the_script(script):
    head = script.read_text().partition("\nset ")[0]  # sbatch reads no option after a command
    options = re.findall(r"(?m)^#SBATCH (\S+)", head)
    assert {"--requeue", "--open-mode=append", "--signal=B:USR1@120"} <= set(options)


@both
@pytest.mark.parametrize("status", [0, 3])
def test_a_job_ends_as_its_run_does_and_is_not_requeued(workspace, script, status):
    assert finished(workspace, script, "advantage", STATUS=str(status)) == status
    assert calls(workspace, "rlvr") == [["run", "advantage"]]
    assert calls(workspace, "scontrol") == []
    variables = variables_of_run(workspace)
    assert variables["HF_HUB_OFFLINE"] == "1"
    assert not Path(variables["PREFECT_HOME"]).exists()


@both
@pytest.mark.parametrize(("restarts", "requeues"), [(None, 1), ("19", 1), ("20", 0)])
def test_the_time_limit_requeues_but_not_for_ever(workspace, script, restarts, requeues):
    assert signalled(workspace, script, signal.SIGUSR1, SLURM_RESTART_COUNT=restarts) != 0
    assert calls(workspace, "scontrol") == [["requeue", "17"]] * requeues


@both
def test_a_cancelled_job_does_not_requeue_itself(workspace, script):
    assert signalled(workspace, script, signal.SIGTERM) == 128 + signal.SIGTERM
    assert calls(workspace, "scontrol") == []


@both
@pytest.mark.parametrize(("restarts", "is_kept"), [(None, True), ("1", False)])
def test_only_a_restart_drops_the_lock_of_dvc(workspace, script, restarts, is_kept):
    lock = workspace / ".dvc/tmp/rwlock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    assert finished(workspace, script, SLURM_RESTART_COUNT=restarts) == 0
    assert lock.exists() == is_kept


@pytest.mark.parametrize(("given", "host"), [(None, "10.0.0.1"), ("10.9.9.9", "10.9.9.9")])
def test_the_other_nodes_and_the_run_join_the_head(workspace, given, host):
    assert finished(workspace, SEVERAL, HEAD_ADDRESS=given) == 0
    (head, others), variables = calls(workspace, "ray"), variables_of_run(workspace)
    assert {"--head", f"--node-ip-address={host}", "--port=20017", "--num-cpus=4"} <= set(head)
    assert {f"--address={host}:20017", "--num-cpus=4"} <= set(others)
    assert {"--exclude=n1", "--nodes=2", "--ntasks=2"} <= set(calls(workspace, "srun")[-1])
    assert variables["RAY_ADDRESS"] == f"{host}:20017"
    assert (variables["RAY_AUTH_MODE"], len(variables["RAY_AUTH_TOKEN"])) == ("token", 64)
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_run_that_fails_in_the_grace_time_of_a_pre_emption_is_requeued(workspace):
    assert finished(workspace, SEVERAL, STATUS="255", PREEMPTED="2026-01-02T03:04:05") != 0
    assert calls(workspace, "scontrol") == [["requeue", "17"]]


def test_a_node_that_does_not_join_fails_the_job(workspace):
    assert finished(workspace, SEVERAL, MISSING_NODE="3") == 1
    assert "Ray did not start on 3 nodes" in (workspace / "log").read_text()
    assert calls(workspace, "rlvr") == calls(workspace, "scontrol") == []


def test_settings_that_would_leave_the_other_nodes_idle_are_refused(workspace):
    (workspace / "params.yaml").write_text((ROOT / "params.yaml").read_text())
    assert finished(workspace, SEVERAL) == 1
    assert "cluster.address: auto" in (workspace / "log").read_text()
    assert calls(workspace, "ray") == []


def test_the_image_is_that_of_the_pinned_vllm():
    (pinned,) = re.findall(r"(?m)^vllm==(\S+)", (ROOT / "constraints.txt").read_text())
    assert f"\nFROM vllm/vllm-openai:v{pinned}\n" in (ROOT / "Dockerfile").read_text()
