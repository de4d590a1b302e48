"""Reaching MLflow: its store, the addresses of its pages, and a run that survives an outage."""

import json
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from rlvr.flows.tracking.addresses import mlflow_address
from rlvr.flows.tracking.in_progress import in_progress
from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.folders import make_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}
TRAINING_VIEW = "workflowType=machine_learning"
"""Without the tag and this query, MLflow's UI opens on its pages for traces, which look empty."""
NOTE, NOTE_DIGEST = "mlflow.note.content", "rlvr.note"
MOST_RUNS = 200


def tracking_uri(state: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{state / 'mlflow.db'}"


def page_url(state: Path, page: str) -> str:
    return f"{tracking_server() or mlflow_address(state)}/{page}"


def run_page(experiment: str, run_id: str, artifact: str | None = None) -> str:
    within = f"/artifacts/{artifact}" if artifact else ""
    return f"#/experiments/{experiment}/runs/{run_id}{within}?{TRAINING_VIEW}"


def run_url(state: Path, experiment: str, run_id: str) -> str:
    return page_url(state, run_page(experiment, run_id))


def compare_page(experiment: str, run_ids: list[str]) -> str:
    runs, experiments = (quote(json.dumps(ids), safe="") for ids in (run_ids, [experiment]))
    return f"#/compare-runs?runs={runs}&experiments={experiments}&{TRAINING_VIEW}"


def tagged_runs(client: "MlflowClient", experiment: str, tag: str, value: str = "") -> list["Run"]:
    """The newest first. With no `value`, those that have the tag at all."""
    condition = f"tags.`{tag}` {'=' if value else '!='} '{value}'"
    return list(client.search_runs([experiment], condition, max_results=MOST_RUNS))


def find_run(client: "MlflowClient", run_id: str) -> "Run | None":
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def end_killed_run(state: Path, run_id: str) -> None:
    client, _ = connect(state)
    run = find_run(client, run_id)
    if run and (run.info.status, run.info.lifecycle_stage) == ("RUNNING", "active"):
        client.set_terminated(run_id, "KILLED")


def set_tags(client: "MlflowClient", run_id: str, tags: Mapping[str, str]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])


def as_texts(settings: Mapping[str, Any]) -> dict[str, str]:
    """As MLflow takes params and tags."""
    texts = {}
    for name, value in settings.items():
        key = name if re.fullmatch(r"[\w\- ]+([./][\w\- ]+)*", name) else safe_name(name)
        texts[key] = (value if isinstance(value, str) else json.dumps(value))[:5000]
    return texts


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
    uri, files = tracking_uri(state), (state / "mlflow-files").as_uri()
    # Two processes that create one SQLite store race.
    with FileLock(state / "mlflow.lock", fallback_to_soft=False):
        client = MlflowClient(uri)
        if not (experiment := client.get_experiment_by_name(name)):
            place = files if uri.startswith("sqlite:") else None
            return client, client.create_experiment(name, place, TRAINING_KIND)
        before = experiment.artifact_location
        is_own = not os.environ.get("MLFLOW_TRACKING_URI") and before.endswith("/mlflow-files")
        if is_own and before != files:
            _follow_move(state / "mlflow.db", before, files)
        return client, experiment.experiment_id


def _follow_move(store: Path, before: str, now: str) -> None:
    """MLflow stores where a run's files are as an absolute path, and has no call to change it."""
    with closing(sqlite3.connect(store, timeout=30)) as database, database:
        for table, column in {"experiments": "artifact_location", "runs": "artifact_uri"}.items():
            database.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, now)
            )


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
        self._files_failed = False
        self._held = ExitStack()
        """Open while the run is: if this process is killed meanwhile, the next one ends the run."""
        self.run_id = self._experiment = ""

    @property
    def url(self) -> str | None:
        return run_url(self._state, self._experiment, self.run_id) if self.run_id else None

    def _take(self, client: "MlflowClient", run: "Run", params: Mapping[str, str]) -> None:
        """Of `params`, it gets those that it lacks: MLflow refuses a new value for one."""
        from mlflow.entities import Param

        self.run_id = run.info.run_id
        self._held.enter_context(in_progress(self._state, mlflow_run=self.run_id))
        new = [Param(name, value) for name, value in params.items() if name not in run.data.params]
        client.log_batch(self.run_id, params=new)

    def _describe(self, client: "MlflowClient", markdown: str) -> None:
        """Unless someone has written the description in MLflow's UI."""
        tags, note = client.get_run(self.run_id).data.tags, markdown[:8000]
        if not tags.get(NOTE) or digest(tags[NOTE]) == tags.get(NOTE_DIGEST):
            set_tags(client, self.run_id, {NOTE: note, NOTE_DIGEST: digest(note)})

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._failed_at is None:
                warn(self._outage.format(first_line(error)))
            self._client, self._failed_at = None, time.monotonic()

    @contextmanager
    def _tolerant_of_files(self) -> Iterator[None]:
        """A server may keep its files where this machine cannot write. The figures still go."""
        try:
            yield
        except Exception as error:
            if not self._files_failed:
                warn(f"MLflow did not take the run's files ({first_line(error)}).")
            self._files_failed = True
