"""What a flow run shows on its page in Prefect's UI, under Artifacts."""

import os
from collections.abc import Callable, Mapping
from urllib.parse import quote
from uuid import UUID

from rlvr.flows.tracking.mlflow_runs import first_line
from rlvr.flows.tracking.terminal import warn

LEADING_RUNS = "RLVR_FLOW_RUNS"
"""The ids of the flow runs that this process works for, one a process, the outermost first."""


def leading_runs() -> list[UUID]:
    return list(map(UUID, os.environ.get(LEADING_RUNS, "").split()))


class Artifact:
    """Made when first shown, and changed in place afterwards. It is never a reason to fail.

    The pipeline run above a stage shows it too, unless `is_shared` is false.
    """

    def __init__(self, key: str, kind: str = "markdown", is_shared: bool = True) -> None:
        self._key, self._kind, runs = key, kind, leading_runs()
        self._ids: dict[UUID, UUID | None] = dict.fromkeys(runs[:1] if is_shared else [])
        self._ids |= dict.fromkeys(runs[-1:])
        self._has_failed = False

    def show(self, data: str | float | Callable[[], str], description: str) -> None:
        """A function is called only inside a flow, and may fail too."""
        try:
            if self._ids and callable(data):
                data = data()
            for run in self._ids:
                self._send(run, {"data": data, "description": description})
        except Exception as error:
            if not self._has_failed:
                warn(f"Prefect's artifact {self._key} is not up to date ({first_line(error)}).")
            self._has_failed = True

    def _send(self, run: UUID, content: Mapping[str, object]) -> None:
        from prefect.client.orchestration import get_client
        from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
        from prefect.client.schemas.filters import ArtifactFilter

        with get_client(sync_client=True) as client:
            if not self._ids[run]:  # a run that is retried or resumed has it already
                wanted = {"key": {"any_": [self._key]}, "flow_run_id": {"any_": [run]}}
                found = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(wanted))
                self._ids[run] = found[0].id if found else None
            if artifact := self._ids[run]:
                client.update_artifact(artifact, ArtifactUpdate.model_validate(content))
            else:
                named = {"key": self._key, "type": self._kind, "flow_run_id": run, **content}
                self._ids[run] = client.create_artifact(ArtifactCreate.model_validate(named)).id


def with_link(markdown: str, mlflow_url: str | None) -> str:
    if not mlflow_url:
        return markdown
    return f"{markdown}\n\n[This run in MLflow]({quote(mlflow_url, safe=':/#%[]?=')})"
