"""A comparison in MLflow: one parent run, with each trial's own run as a child."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.compare.trials import Trial
from rlvr.flows.tracking.mlflow_runs import (
    compare_view_url,
    connect,
    first_line,
    newest_run,
    run_url,
    safe_name,
)
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.compare.differences import Difference

if TYPE_CHECKING:
    from mlflow import MlflowClient


class ParentRun:
    """Found again by the comparison's identity, so one that is resumed keeps its parent."""

    def __init__(self, state: Path, identity: str, title: str) -> None:
        self._state, self._identity, self._title = state, identity, title
        self._experiment = self._run_id = ""
        self._warned = False
        self.compare_view: str | None = None
        with self._tolerant():
            self._connect().update_run(self._run_id, status="RUNNING")

    @property
    def url(self) -> str | None:
        return run_url(self._state, self._experiment, self._run_id) if self._run_id else None

    def finish(
        self, trials: Sequence[Trial], found: Sequence[Difference], summary: str, status: str
    ) -> None:
        from mlflow.entities import RunTag

        with self._tolerant():
            client = self._connect()
            children = []
            for trial in trials:  # those that an earlier command trained, too
                key = read_json(trial.folder / "run.json")["key"]
                if child := newest_run(client, self._experiment, key):
                    children.append(child)
                    client.log_batch(child, tags=[RunTag(*tag) for tag in self.tags(trial).items()])
            if children:
                self.compare_view = compare_view_url(self._state, self._experiment, children)
                summary += f"\n\n[Compare the runs]({self.compare_view})"
            logged = client.get_run(self._run_id).data.metrics
            for name, value in _metrics(found).items():
                if logged.get(name) != value:
                    client.log_metric(self._run_id, name, value)
            client.set_tag(self._run_id, "mlflow.note.content", summary[:8000])
            client.set_terminated(self._run_id, status)

    def tags(self, trial: Trial) -> dict[str, str]:
        """Those that make a trial's run a child, and name it in the compare view."""
        tags = {
            "mlflow.runName": trial.name,
            "variant": trial.variant.name,
            "comparison": self._title,
            "dvc.experiment": trial.experiment,
        }
        return tags | ({"mlflow.parentRunId": self._run_id} if self._run_id else {})

    def _connect(self) -> "MlflowClient":
        client, self._experiment = connect(self._state)
        tag = "rlvr.comparison"
        found = client.search_runs([self._experiment], f"tags.`{tag}` = '{self._identity}'")
        run = next(iter(found), None) or client.create_run(
            self._experiment, tags={tag: self._identity}, run_name=self._title
        )
        self._run_id = run.info.run_id
        return client

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                warn(f"MLflow is not recording the comparison ({first_line(error)}).")
            self._warned = True


def _metrics(found: Sequence[Difference]) -> Mapping[str, float]:
    return {
        safe_name(f"{each.eval_set}/{each.variant.replace('+', ' ')}/{part}"): value
        for each in found
        for part, value in zip(
            ("difference", "low", "high"), (each.mean, *(each.interval or ())), strict=False
        )
    }
