"""MLflow: one run per journal, one value per step, and never a reason for training to stop."""

import json
import os
import re
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from rlvr.flows.tracking.addresses import mlflow_address
from rlvr.flows.tracking.summary import attach_summary, training_summary
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.atomic import read_json, write_text
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.folders import make_folder
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.params.load import flatten
from rlvr.stages.params.settings import Params

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

RETRY_SECONDS = 60
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}
"""Without this tag, MLflow's UI opens an experiment on its pages for traces."""
RUN_TAGS = "MLFLOW_RUN_CONTEXT"
"""MLflow's own variable for tags that a launcher gives to runs, as a JSON object."""


def tracking_uri(state: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{state / 'mlflow.db'}"


def run_url(state: Path, experiment: str, run_id: str) -> str:
    return f"{_ui(state)}/#/experiments/{experiment}/runs/{run_id}"


def compare_view_url(state: Path, experiment: str, run_ids: list[str]) -> str:
    runs, experiments = (quote(json.dumps(ids), safe="") for ids in (run_ids, [experiment]))
    return f"{_ui(state)}/#/compare-runs?runs={runs}&experiments={experiments}"


def newest_run(client: "MlflowClient", experiment: str, tag: str, value: str) -> "Run | None":
    found = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", max_results=1)
    return found[0] if found else None


def set_tags(client: "MlflowClient", run_id: str, tags: Iterable[tuple[str, str]]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags])


def published_run_url(root: Path) -> str | None:
    """For the run in artifacts/, if MLflow has it and can be reached."""
    with suppress(Exception):
        key = read_json(root / "artifacts" / "checkpoint" / "run.json")["key"]
        client, experiment = connect(root / ".rlvr")
        if run := newest_run(client, experiment, "rlvr.key", key):
            return run_url(root / ".rlvr", experiment, run.info.run_id)
    return None


def tracking_server() -> str | None:
    """The server that MLFLOW_TRACKING_URI names, if it names one, without any password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return without_login(uri).rstrip("/") if uri.startswith(("http://", "https://")) else None


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def first_line(error: BaseException) -> str:
    """Of the innermost cause, since MLflow and SQLAlchemy each wrap it in words of their own."""
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return without_login(str(error)).strip().partition("\n")[0][:160]


def connect(state: Path) -> tuple["MlflowClient", str]:
    """A client, and the id of the workspace's experiment. `state` is its .rlvr folder."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    from filelock import FileLock
    from mlflow import MlflowClient

    make_folder(state)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "rlvr")
    uri = tracking_uri(state)
    # Two processes that create one SQLite store race.
    with FileLock(state / "mlflow.lock", fallback_to_soft=False):
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(name):
            return client, experiment.experiment_id
        files = (state / "mlflow-files").as_uri() if uri.startswith("sqlite:") else None
        return client, client.create_experiment(name, files, TRAINING_VIEW)


def safe_name(name: str) -> str:
    """A name that MLflow takes. Different names stay different."""
    spelt = name.replace("@", "_at_")
    safe = "/".join(re.sub(r"[^\w\- ]", "_", part) or "_" for part in spelt.split("/"))[:200]
    return safe if safe == spelt and "_at_" not in name else f"{safe}_{digest(name)[:6]}"


class TolerantRun:
    """A run in MLflow, whose outage costs one warning: `outage`, with its cause in the braces."""

    def __init__(self, state: Path, outage: str) -> None:
        self._state, self._outage = state, outage
        self._client: MlflowClient | None = None
        self._failed_at: float | None = None
        self.run_id = self._experiment = ""

    @property
    def url(self) -> str | None:
        return run_url(self._state, self._experiment, self.run_id) if self.run_id else None

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._failed_at is None:
                warn(self._outage.format(first_line(error)))
            self._client, self._failed_at = None, time.monotonic()


class Tracker(TolerantRun):
    """Logs from the journal, so what an outage or a kill left out is made up later."""

    def __init__(self, params: Params, journal: Journal, state: Path) -> None:
        outage = "MLflow is not recording ({}). It catches up when it can be reached."
        super().__init__(state, outage)
        self._params, self._journal = params, journal
        self._logged = self._reached = 0

    @contextmanager
    def training(self, done: int) -> Iterator[None]:
        """Marks the MLflow run as running, and afterwards with how training ended."""
        self.log_iterations(done)
        with self._tolerant():
            if self._client:
                self._client.update_run(self.run_id, status="RUNNING")
                self._tag(self._client)
        self._summarise("RUNNING")
        status = "KILLED"
        try:
            yield
            status = "FINISHED"
        except Exception:
            status, self._failed_at = "FAILED", -RETRY_SECONDS  # no warning beside the error
            raise
        finally:
            self._failed_at = self._failed_at and -RETRY_SECONDS  # one last try, however recent
            self.log_iterations(self._reached)
            with self._tolerant():
                if self._client:
                    self._client.set_terminated(self.run_id, status)
            self._summarise(status)

    def log_iterations(self, last: int, seconds: Mapping[str, float] | None = None) -> None:
        """Every iteration up to `last` that MLflow lacks. `seconds` belong to the last."""
        self._reached = last
        with self._tolerant():
            client = self._connected()
            while client and self._logged < last:
                step = self._logged + 1
                metrics = read_json(self._journal.files(step).summary) | {"iteration": step}
                if seconds and step == last:
                    metrics |= seconds
                self._send(client, metrics, step)
                self._logged = step

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        """Further metrics, such as evaluations. A value that is there already is not repeated."""
        with self._tolerant():
            if client := self._connected():
                new = {
                    name: value
                    for name, value in metrics.items()
                    if not any(
                        (point.step, point.value) == (step, value)
                        for point in client.get_metric_history(self.run_id, safe_name(name))
                    )
                }
                self._send(client, new, step)

    def _summarise(self, status: str) -> None:
        summary = training_summary(self._params, self._journal, self._reached, status)
        attach_summary("training", summary, self.url)

    def _send(self, client: "MlflowClient", metrics: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        points = [Metric(safe_name(name), value, now, step) for name, value in metrics.items()]
        client.log_batch(self.run_id, metrics=points)

    def _connected(self) -> "MlflowClient | None":
        resting = self._failed_at and time.monotonic() < self._failed_at + RETRY_SECONDS
        if self._client is None and not resting:
            client, self._experiment = connect(self._state)
            run = self._find_or_create(client, self._experiment)
            self.run_id, self._logged = run.info.run_id, int(run.data.metrics.get("iteration", 0))
            self._client = client
        return self._client

    def _find_or_create(self, client: "MlflowClient", experiment: str) -> "Run":
        from mlflow.entities import Param

        # Written before the run is made, so a kill between the two leaves no second run.
        token_file = self._journal.folder / "tracking-token"
        if not token_file.exists():
            write_text(token_file, uuid.uuid4().hex)
        token = digest(token_file.read_text())
        found = newest_run(client, experiment, "rlvr.journal", token)
        tags = {"rlvr.journal": token, "rlvr.key": self._journal.key}
        name = f"{self._params.variant} seed {self._params.seed}"
        run = found or client.create_run(experiment, tags=tags, run_name=name)
        if not run.data.params:
            # Only what the key fixes: MLflow refuses a new value for a param.
            settings = read_json(self._journal.record)["experiment"]
            settings |= flatten(self._params.method._asdict(), "method.")
            client.log_batch(run.info.run_id, params=[Param(*each) for each in _texts(settings)])
            self.run_id = run.info.run_id
            self._tag(client)
        return run

    def _tag(self, client: "MlflowClient") -> None:
        params, record = self._params, read_json(self._journal.record)
        free = params.model_dump(mode="json", include={"data", "train", "compute"})
        tags = flatten(free | {part: record.get(part, {}) for part in ("software", "machine")})
        tags |= {"model.name": params.model.name, "variant": params.variant}
        if commit := _git_commit(self._state.parent):
            tags["mlflow.source.git.commit"] = commit
        tags |= json.loads(os.environ.get(RUN_TAGS) or "{}")
        set_tags(client, self.run_id, _texts(tags))


def _ui(state: Path) -> str:
    return tracking_server() or mlflow_address(state)


def _texts(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        key = name if re.fullmatch(r"[\w\- ]+([./][\w\- ]+)*", name) else safe_name(name)
        yield key, (value if isinstance(value, str) else json.dumps(value))[:5000]


def _git_commit(folder: Path) -> str:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
