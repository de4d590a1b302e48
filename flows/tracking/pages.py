"""Keeping a training run's pages in Prefect and MLflow fresh, at a bounded cost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rlvr.flows.tracking.experiment import Experiment
from rlvr.flows.tracking.prefect_artifacts import Artifact, with_link
from rlvr.flows.tracking.summary import samples_summary, training_summary
from rlvr.flows.tracking.tracker import Tracker

TIME_SHARE = 0.003
"""Of the run's time, the most that each kind of page may take."""


class Paced:
    """Does `work` when called, unless too little time has passed for what it cost last time."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._due = work, 0.0

    def __call__(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self._work()
            self._due = start + (time.monotonic() - start) / TIME_SHARE


class Pages:
    def __init__(self, experiment: Experiment, tracker: Tracker, reached: int) -> None:
        self._experiment, self._tracker = experiment, tracker
        self._reached, self._status, self._left = reached, "running", ""
        is_shared = "comparison" not in experiment.tags  # whose page would get every trial's
        self._progress = Artifact("progress", "progress", is_shared)
        self._summary = Artifact("training", is_shared=is_shared)
        self._samples = Artifact("samples", is_shared=is_shared)
        self._refreshes = list(map(Paced, [self._figures, self._groups, tracker.log_progress]))

    @contextmanager
    def shown(self) -> Iterator[None]:
        """They say how training ended, too."""
        self._figures()
        try:
            yield
            self._status = "finished"
        except BaseException as error:
            self._status = "failed" if isinstance(error, Exception) else "stopped"
            raise
        finally:
            self._left = ""
            self._figures()
            self._groups()

    def refresh(self, reached: int, left: str) -> None:
        self._reached, self._left = reached, f", {left} left"
        for refresh in self._refreshes:
            refresh()

    def _figures(self) -> None:
        done, last = self._reached, self._experiment.iterations
        self._progress.show(100 * done / last, f"Iteration {done} of {last}{self._left}")
        self._summary.show(self._summary_text, "Figures, and MLflow's link")

    def _summary_text(self) -> str:
        summary = training_summary(self._experiment, self._reached, self._status)
        return with_link(summary, self._tracker.url)

    def _groups(self) -> None:
        if self._reached:
            groups = partial(samples_summary, self._experiment, self._reached)
            self._samples.show(groups, f"A few groups of iteration {self._reached}")
