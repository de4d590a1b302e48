"""The flows that `rlvr serve` deploys. Each runs, in its workspace, what a user would type."""

from datetime import UTC
from pathlib import Path
from typing import Annotated, Any, Literal

from prefect import State, flow
from prefect.runtime import flow_run
from pydantic import Field

from rlvr.flows.run.upkeep import promote_policy
from rlvr.flows.services.exclusive import exclusively
from rlvr.flows.services.experiments import plan_experiment
from rlvr.flows.services.serve.form import UNCHANGED, Settings, assignments
from rlvr.flows.services.serve.supervision import rlvr, supervise, unless_named
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.tables import read_header

Stage = Literal[
    "prepare", "rollout", "verify", "advantage", "evaluate_base", "train", "evaluate", "report"
]


def _pipeline_name() -> str:
    given = flow_run.get_parameters()
    stage = given.get("up_to", "all")
    start = flow_run.get_scheduled_start_time().astimezone(UTC)
    detail = " ".join(assignments(given.get("settings")))[:80] or f"{start:%Y-%m-%d %H:%M} UTC"
    return unless_named(f"{'pipeline' if stage == 'all' else f'up to {stage}'} {detail}")


def _comparison_name() -> str:
    return unless_named(" vs ".join(flow_run.get_parameters()["variants"]))


@flow(flow_run_name=_pipeline_name, persist_result=False)
def pipeline(
    up_to: Literal["all", Stage] = "all", promote: bool = False, settings: Settings = UNCHANGED
) -> State[Any] | None:
    """Bring the workspace up to date with `rlvr run`. Stages that nothing has changed are skipped.

    Args:
        up_to: Stop after this stage. `all` runs the whole pipeline.
        promote: If the training data has changed, go on from the last trained policy.
        settings: Changes for this run alone; all else comes from params.yaml, which stays as it
            is. The run becomes a DVC experiment, and MLflow gets its whole params.yaml.
    """
    changes, targets = assignments(settings), [] if up_to == "all" else [up_to]

    def work(root: Path) -> None:
        plan = plan_experiment(root, changes, targets)  # a mistake does not wait its turn
        with exclusively(root):
            if promote and plan:
                warn("promote is left out: it edits params.yaml, and a run with settings does not.")
            elif promote:
                rlvr("run", "prepare")
                if _has_new_data(root):
                    promote_policy(root)
            rlvr("run", *(f"--set={change}" for change in changes), *targets)

    return supervise(work)


@flow(flow_run_name=_comparison_name, persist_result=False)
def comparison(
    variants: Annotated[list[str], Field(min_length=2)],
    seeds: Annotated[int, Field(ge=1)] = 3,
    settings: Settings = UNCHANGED,
) -> State[Any] | None:
    """Train variants with several seeds, and say which differ from the first: `rlvr compare`.

    Args:
        variants: Such as grpo, grpo+hadw or tic,rollout.group_size=16.
        seeds: How many seeds each variant is trained with.
        settings: Changes for every variant. params.yaml stays as it is.
    """
    common = [f"--set={change}" for change in assignments(settings)]
    return supervise(lambda _: rlvr("compare", f"--seeds={seeds}", *common, "--", *variants))


def _has_new_data(root: Path) -> bool:
    """Not if the model has changed too: then it is promoted already, or the user chose another."""
    record = root / "artifacts" / "checkpoint" / "run.json"
    if not record.exists():
        return False
    trained = read_json(record)["experiment"]
    model = read_json(root / "stamps.json")["model"]["id"]
    problems = read_header(root / "artifacts" / "problems" / "train.parquet")["fingerprint"]
    return bool(trained["model"] == model and trained["data.train"] != problems)
