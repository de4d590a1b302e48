"""A comparison in MLflow: one parent run, with each trial's own run as a child."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.compare.trials import Trial
from rlvr.flows.tracking.mlflow_runs import (
    TolerantRun,
    compare_view_url,
    connect,
    newest_run,
    safe_name,
    set_tags,
)
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.compare.differences import Difference

if TYPE_CHECKING:
    from mlflow import MlflowClient


class ParentRun(TolerantRun):
    """Found again by the comparison's identity, so one that is resumed keeps its parent."""

    def __init__(self, state: Path, identity: str, title: str) -> None:
        super().__init__(state, "MLflow is not recording the comparison ({}).")
        self._identity, self._title = identity, title
        self.compare_view: str | None = None
        with self._tolerant():
            self._connect().update_run(self.run_id, status="RUNNING")

    def finish(
        self, trials: Sequence[Trial], found: Sequence[Difference], summary: str, status: str
    ) -> None:
        with self._tolerant():
            client = self._connect()
            children = []
            for trial in trials:  # those that an earlier command trained, too
                key = read_json(trial.folder / "run.json")["key"]
                if child := newest_run(client, self._experiment, "rlvr.key", key):
                    children.append(child.info.run_id)
                    set_tags(client, child.info.run_id, self.tags(trial).items())
            if children:
                self.compare_view = compare_view_url(self._state, self._experiment, children)
                summary += f"\n\n[Compare the runs]({self.compare_view})"
            logged = client.get_run(self.run_id).data.metrics
            for name, value in _metrics(found).items():
                if logged.get(name) != value:
                    client.log_metric(self.run_id, name, value)
            client.set_tag(self.run_id, "mlflow.note.content", summary[:8000])
            client.set_terminated(self.run_id, status)

    def tags(self, trial: Trial) -> dict[str, str]:
        """Those that make a trial's run a child, and name it in the compare view."""
        tags = {
            "mlflow.runName": trial.name,
            "variant": trial.variant.name,
            "comparison": self._title,
            "dvc.experiment": trial.experiment,
        }
        return tags | ({"mlflow.parentRunId": self.run_id} if self.run_id else {})

    def _connect(self) -> "MlflowClient":
        client, self._experiment = connect(self._state)
        tag = "rlvr.comparison"
        run = newest_run(client, self._experiment, tag, self._identity) or client.create_run(
            self._experiment, tags={tag: self._identity}, run_name=self._title
        )
        self.run_id = run.info.run_id
        return client


def _metrics(found: Sequence[Difference]) -> Mapping[str, float]:
    return {
        safe_name(f"{each.eval_set}/{each.variant.replace('+', ' ')}/{part}"): value
        for each in found
        for part, value in zip(
            ("difference", "low", "high"), (each.mean, *(each.interval or ())), strict=False
        )
    }
