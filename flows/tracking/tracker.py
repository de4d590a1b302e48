"""An experiment's MLflow run: one value a step, and never a reason for training to stop."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.tracking import run_facts
from rlvr.flows.tracking.experiment import Experiment
from rlvr.flows.tracking.mlflow_runs import (
    TolerantRun,
    connect,
    run_page,
    safe_name,
    set_tags,
    tagged_runs,
)
from rlvr.flows.tracking.run_choice import (
    EVALUATED,
    SCORING,
    has_result,
    is_trained,
    reached,
    run_to_train,
    run_with_result,
)
from rlvr.flows.tracking.run_names import lengthened, run_name
from rlvr.flows.tracking.runs_view import save_runs_view
from rlvr.stages.artifacts.atomic import write_text
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.evaluate.results import Evaluation, read_evaluation
from rlvr.stages.report.published import StoredRun

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

RETRY_SECONDS = 60
KEY, JOURNAL = "rlvr.key", "rlvr.journal"
"""The second tag tells one making of a journal from the next, which has the same key."""


class Tracker(TolerantRun):
    """Logs from the journal, so what an outage or a kill left out is made up later."""

    def __init__(self, experiment: Experiment) -> None:
        outage = "MLflow is not recording ({}). It catches up when it can be reached."
        super().__init__(experiment.state, outage)
        self._ours = experiment
        self._logged = self._reached = 0
        self._is_trained = False
        """The run was finished before. Publishing it again adds nothing."""

    @contextmanager
    def training(self, done: int) -> Iterator[None]:
        """Marks the MLflow run as running, and afterwards with how training ended."""
        with self._held:
            self.log_iterations(done)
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
                if status != "KILLED":  # a stop must be prompt
                    self.log_progress()
                with self._tolerant():
                    if client := self._writable():
                        client.set_terminated(self.run_id, status)

    def log_iterations(self, last: int, seconds: Mapping[str, float] | None = None) -> None:
        """Every iteration up to `last` that MLflow lacks. `seconds` belong to the last."""
        self._reached = last
        with self._tolerant():
            if client := self._writable():
                self._catch_up(client, last, seconds or {})

    def log_evaluation(self, step: int, evaluation: Evaluation) -> None:
        with self._tolerant():
            if client := self._writable():
                self._send_evaluation(client, step, evaluation)

    def log_progress(self) -> None:
        """The report, the samples and the curves, as far as training has got."""
        with self._tolerant():
            if self._reached and (client := self._writable()):
                self._send_progress(client, self._ours.stored(self._reached))

    def log_result(self, trained: Path) -> None:
        """`trained` is the final evaluation. A run that has another result is left as it is."""
        ours, figures = self._ours, run_facts.result_metrics(read_evaluation(trained))
        with self._held, self._tolerant():
            client, self._experiment = connect(self._state)
            # By the key, since `rlvr clean` drops a journal and leaves its result.
            runs = tagged_runs(client, self._experiment, KEY, ours.journal.key)
            if run := run_with_result(runs, ours, figures):
                self.run_id = run.info.run_id
            if (run and self._is_ours(run)) or ours.journal.reached() < ours.iterations:
                return
            runs = list(filter(self._is_ours, runs))
            run = self._choose(client, runs)
            run = self._open(client, None if run and has_result(run, ours) else run)
            stored = ours.stored(ours.iterations, trained)
            self._catch_up(client, ours.iterations, {})
            for step, evaluation in stored.evaluations.items():
                self._send_evaluation(client, step, evaluation)
            if stored.trained.iteration:
                self._send(client, figures, stored.evaluated_at)
            self._send_progress(client, stored)
            self._describe(client, self._description(stored))
            save_runs_view(client, self._experiment, list(stored.trained.sets))
            policy = run_facts.policy_folder(ours, stored).as_uri()
            set_tags(client, self.run_id, {"policy": policy, EVALUATED: str(ours.iterations)})
            if not is_trained(run, ours):
                client.set_terminated(self.run_id, "FINISHED")

    def _writable(self) -> "MlflowClient | None":
        resting = self._failed_at and time.monotonic() < self._failed_at + RETRY_SECONDS
        if self._client is None and not resting:
            client, self._experiment = connect(self._state)
            runs = tagged_runs(client, self._experiment, JOURNAL, self._token())
            run = self._choose(client, runs)
            if run and is_trained(run, self._ours):
                self.run_id, self._is_trained = run.info.run_id, True
            else:
                self._open(client, run)
                self._describe(client, self._description(None))
                client.update_run(self.run_id, status="RUNNING")
            self._client = client
        return None if self._is_trained else self._client

    def _choose(self, client: "MlflowClient", runs: list["Run"]) -> "Run | None":
        fit = [r for r in runs if is_trained(r, self._ours) or self._may_go_on(client, r)]
        return run_to_train(fit, self._ours)

    def _may_go_on(self, client: "MlflowClient", run: "Run") -> bool:
        """A run of format 1 shows how it was scored only by its figures for the base model."""
        names = [name for name in run.data.metrics if name.startswith("eval/")]
        if SCORING in run.data.tags or not names:
            return True
        history = partial(client.get_metric_history, run.info.run_id)
        theirs = {name: p.value for name in names for p in history(name) if p.step == 0}
        base = self._ours.base
        return bool(base and theirs == run_facts.evaluation_metrics(read_evaluation(base)))

    def _is_ours(self, run: "Run") -> bool:
        return self._ours.journal.record.exists() and run.data.tags.get(JOURNAL) == self._token()

    def _token(self) -> str:
        """Written before a run is made, so a kill between the two leaves no second run."""
        file = self._ours.journal.folder / "tracking-token"
        if not file.exists():
            write_text(file, uuid.uuid4().hex)
        return digest(file.read_text())

    def _open(self, client: "MlflowClient", run: "Run | None") -> "Run":
        """Make `run`, or a new one, this experiment's."""
        ours = self._ours
        params, tags = run_facts.run_params(ours), run_facts.run_tags(ours)
        if not run:
            earlier = tagged_runs(client, self._experiment, JOURNAL)
            title = f"{tags['variant']} seed {ours.params.seed}"
            name = tags.get("mlflow.runName") or run_name(
                title, ours.params, tags | params, earlier
            )
            tags |= {JOURNAL: self._token(), KEY: ours.journal.key}
            run = client.create_run(self._experiment, tags=tags, run_name=name)
        self._take(client, run, params)
        name = lengthened(run.info.run_name or "", ours.iterations)
        set_tags(client, self.run_id, {"mlflow.runName": name} | tags)
        client.log_inputs(self.run_id, list(run_facts.run_datasets(ours)))
        if ours.base:  # before any other metric, since MLflow lists them in that order
            self._send_evaluation(client, 0, read_evaluation(ours.base))
        with self._tolerant_of_files():
            client.log_text(self.run_id, run_facts.resolved_settings(ours), "params.yaml")
            if (code := ours.journal.folder / "code").exists():
                client.log_artifacts(self.run_id, str(code), "code")
        self._logged = reached(run)
        return run

    def _description(self, stored: StoredRun | None) -> str:
        return run_facts.description(
            self._ours, stored, partial(run_page, self._experiment, self.run_id)
        )

    def _catch_up(self, client: "MlflowClient", last: int, seconds: Mapping[str, float]) -> None:
        for step in range(self._logged + 1, last + 1):
            metrics = run_facts.iteration_metrics(self._ours, step)
            metrics |= seconds if step == last else {}
            self._send(client, {safe_name(name): each for name, each in metrics.items()}, step)
            self._logged = step

    def _send_evaluation(self, client: "MlflowClient", step: int, evaluation: Evaluation) -> None:
        """A value that is there already is not repeated."""
        for metrics in (run_facts.headline_metrics, run_facts.evaluation_metrics):
            if figures := metrics(evaluation):
                name, value = next(iter(figures.items()))
                history = client.get_metric_history(self.run_id, name)
                if (step, value) not in [(point.step, point.value) for point in history]:
                    self._send(client, figures, step)

    def _send_progress(self, client: "MlflowClient", stored: StoredRun) -> None:
        with self._tolerant_of_files():
            for name, text in run_facts.progress_files(self._ours, stored).items():
                client.log_text(self.run_id, text, name)

    def _send(self, client: "MlflowClient", metrics: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        points = [Metric(name, value, now, step) for name, value in metrics.items()]
        client.log_batch(self.run_id, metrics=points)
