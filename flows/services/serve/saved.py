"""What was saved on a deployment in Prefect's UI, apart from what `rlvr serve` did to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse

from rlvr.stages.artifacts.atomic import read_json, write_json
from rlvr.stages.errors import UserError

CRON_SLUG = "cron-option"
"""Marks the schedule that `--cron` made."""
Changes = dict[str, list[str]]
"""By a deployment's id, what the command did to it for the time being: `paused`, `promote`."""
UNKNOWN = ["paused", "promote"]
"""An older release kept no record: it paused every deployment at its end, and set `promote`."""


@contextmanager
def own_changes(state: Path) -> Iterator[Changes]:
    file, changes = state / "deployments.json", {}
    with suppress(UserError):
        changes = read_json(file)
    try:
        yield changes
    finally:
        write_json(file, changes)


def saved_options(deployment: DeploymentResponse, own: list[str]) -> dict[str, Any]:
    """The arguments with which deploying it again changes nothing of the user's."""
    options = {
        "parameters": deployment.parameters
        | ({"promote": False} if _promotes(deployment, own) else {}),
        "paused": deployment.paused and "paused" not in own,
        "schedules": [_again(each) for each in deployment.schedules if each.slug != CRON_SLUG],
        "description": deployment.description,
        "tags": deployment.tags,
        "enforce_parameter_schema": deployment.enforce_parameter_schema,
    }
    if limit := deployment.global_concurrency_limit:
        rules = deployment.concurrency_options
        given = rules.model_dump(exclude_none=True) if rules else {}
        options["concurrency_limit"] = ConcurrencyLimitConfig(limit=limit.limit, **given)
    return options


def _promotes(deployment: DeploymentResponse, own: list[str]) -> bool:
    return "promote" in own and "promote" in deployment.parameters


def _again(schedule: DeploymentSchedule) -> DeploymentScheduleCreate:
    kept = {"schedule", "active", "parameters", "slug", "max_scheduled_runs"}
    return DeploymentScheduleCreate(**{name: getattr(schedule, name) for name in kept})
