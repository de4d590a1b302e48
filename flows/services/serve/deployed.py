"""The flows that `rlvr serve` deploys. Each runs, in its workspace, what a user would type."""

import os
import subprocess
import sys
from datetime import UTC
from pathlib import Path
from typing import Annotated, Literal

from prefect import flow
from prefect.runtime import flow_run
from pydantic import Field

from rlvr.flows.run.upkeep import promote_policy
from rlvr.flows.services.definition import readable_name
from rlvr.flows.services.exclusive import exclusively
from rlvr.flows.tracking.addresses import users_lock
from rlvr.flows.tracking.mlflow_runs import published_run_url
from rlvr.flows.tracking.summary import attach_summary, pipeline_summary
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import UserError

Stage = Literal[
    "prepare", "rollout", "verify", "advantage", "evaluate_base", "train", "evaluate", "report"
]


def _pipeline_name() -> str:
    stage = flow_run.get_parameters().get("up_to", "all")
    start = flow_run.get_scheduled_start_time().astimezone(UTC)
    return f"{'pipeline' if stage == 'all' else f'up to {stage}'} {start:%Y-%m-%d %H:%M} UTC"


@flow(flow_run_name=_pipeline_name, persist_result=False)
def pipeline(up_to: Literal["all", Stage] = "all", promote: bool = False) -> None:
    """Bring the workspace up to date with `dvc repro`. Stages that nothing has changed are skipped.

    Args:
        up_to: Stop after this stage. `all` runs the whole pipeline.
        promote: If the training data has changed, go on from the last trained policy.
    """
    root = Path.cwd()
    with users_lock(root / ".rlvr"), exclusively(root):
        if promote:
            _rlvr("run", "prepare")
            if _has_new_data(root):
                promote_policy(root)
        _rlvr("run", *(() if up_to == "all" else [up_to]))
        if up_to in ("all", "evaluate", "report"):
            url = published_run_url(root)
            attach_summary("pipeline", pipeline_summary(root), url)


@flow(flow_run_name=readable_name, persist_result=False)
def comparison(
    variants: Annotated[list[str], Field(min_length=2)],
    seeds: Annotated[int, Field(ge=1)] = 3,
    settings: tuple[str, ...] = (),
) -> None:
    """Train variants with several seeds, and say which differ from the first: `rlvr compare`.

    Args:
        variants: Such as grpo, grpo+hadw or tic,rollout.group_size=16.
        seeds: How many seeds each variant is trained with.
        settings: key=value for every variant, such as update.minibatches=2.
    """
    common = [f"--set={setting}" for setting in settings]
    with users_lock(Path.cwd() / ".rlvr"):
        _rlvr("compare", f"--seeds={seeds}", *common, "--", *variants)


def _has_new_data(root: Path) -> bool:
    """Not if the model has changed too: then it is promoted already, or the user chose another."""
    record = root / "artifacts" / "checkpoint" / "run.json"
    if not record.exists():
        return False
    trained = read_json(record)["experiment"]
    model = read_json(root / "stamps.json")["model"]["id"]
    problems = read_header(root / "artifacts" / "problems" / "train.parquet")["fingerprint"]
    return bool(trained["model"] == model and trained["data.train"] != problems)


def _rlvr(*arguments: str) -> None:
    """Its output becomes this run's log. Cancelling the run stops it as Ctrl-C would."""
    # The runner's own variables would make every stage take itself for this flow run.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT__")}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "rlvr.flows.cli", *arguments],
        env=inherited | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,  # Ctrl-C reaches it once, through this process
    ) as process:
        assert process.stdout
        reason = "See its log."
        try:
            for line in filter(None, map(str.rstrip, process.stdout)):
                say(line)
                reason = line.removeprefix("error: ") if line.startswith("error: ") else reason
        except BaseException:
            process.terminate()
            process.communicate()
            raise
    if process.returncode:
        raise UserError(f"`rlvr {arguments[0]}` failed. {reason}")
