"""`rlvr serve` as a user starts it, on free loopback ports."""

import re
import subprocess
import time
from contextlib import contextmanager

import httpx

from support.workspaces import environment


def eventually(find, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.3)
    return found


def post(url, items=None, **body):
    return (
        httpx.post(url, json=items or body, trust_env=False, timeout=60).raise_for_status().json()
    )


class Serve:
    def __init__(self, process, log, name):
        self.process, self._log, self._name = process, log, name
        eventually(lambda: "Serving until" in self.output or process.poll() is not None)
        assert process.poll() is None, self.output
        self.prefect, self.mlflow = re.findall(r"^\w+ +(http\S+)$", self.output, re.MULTILINE)

    @property
    def output(self):
        return self._log.read_text()

    def runs(self, name, state):
        wanted = {"name": {"like_": name}, "state": {"name": {"any_": [state]}}}
        runs = post(f"{self.prefect}/api/flow_runs/filter", flow_runs=wanted)
        return [run for run in runs if run["name"].startswith(name)]

    def mlflow_runs(self):
        api = f"{self.mlflow}/api/2.0/mlflow"
        return post(f"{api}/runs/search", experiment_ids=["1"]).get("runs", [])

    def deployment(self):
        """That of the whole pipeline."""
        found = post(f"{self.prefect}/api/deployments/filter")
        ours = (each for each in found if re.fullmatch(rf"{self._name}(-\w+)?", each["name"]))
        return next(each for each in ours if "variants" not in each["parameters"])

    def state(self, run):
        return httpx.get(f"{self.prefect}/api/flow_runs/{run}", trust_env=False).json()["state"]

    def tree(self, run):
        """The name and state of every flow run below that one, in order."""
        wanted = {"flow_runs": {"parent_flow_run_id": {"any_": [run]}}, "sort": "START_TIME_ASC"}
        children = post(f"{self.prefect}/api/flow_runs/filter", **wanted)
        return [x for c in children for x in [(c["name"], c["state_name"]), *self.tree(c["id"])]]


@contextmanager
def serving(workspace, *options, **variables):
    log = workspace / ".rlvr" / "test-output"
    with log.open("w") as output:
        process = subprocess.Popen(
            ["rlvr", "serve", "--port=0", "--mlflow-port=0", *options],
            cwd=workspace,
            env=environment(**variables),
            stdout=output,
            stderr=output,
        )
    try:
        yield Serve(process, log, workspace.name)
    finally:
        process.terminate()
        process.wait(120)
        print(log.read_text())
