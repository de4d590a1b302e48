"""Watching a run: a bar, a line per iteration, its pages, and a stop if nothing is learnt."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import takewhile

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rlvr.flows.tracking.experiment import Experiment
from rlvr.flows.tracking.in_progress import in_progress
from rlvr.flows.tracking.pages import Pages
from rlvr.flows.tracking.terminal import console, say, warn
from rlvr.flows.tracking.tracker import Tracker
from rlvr.stages.advantage.summary import signal_advice
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.waits import WAITS, Waits
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import Evaluation

COLUMNS = {
    "reward": ".3f",
    "accuracy": ".3f",
    "length": ".1f",
    "truncated": ".0%",
    "signal": ".0%",
    "entropy": ".2f",
    "grad_norm": ".3g",
}
RECENT = 5
"""Time left is estimated from this many iterations: their cost changes as the policy does."""


class Monitor:
    def __init__(
        self, experiment: Experiment, done: int, bar: Progress, tracker: Tracker, pages: Pages
    ) -> None:
        self._params, self._journal = experiment.params, experiment.journal
        self._bar, self._tracker, self._pages = bar, tracker, pages
        self._last = experiment.iterations
        self._task = bar.add_task("", total=self._last, completed=done, left="")
        self._seconds: dict[str, float] = defaultdict(float)
        self._ends = [time.monotonic()]
        cluster = self._params.cluster
        self.waits = Waits(cluster.samplers, cluster.workers)
        self._begun = self._ends[0]
        """The present iteration, after the evaluation of the one before."""
        # The first one that is sampled has start-up in it, and the last may have no sampling.
        self._typical = range(self._journal.reached() + 2, self._last)
        if done < self._last:
            (self._journal.folder / WAITS).unlink(missing_ok=True)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        self._bar.update(self._task, description=stage)
        start = time.monotonic()
        yield
        self._seconds[f"seconds/{stage}"] += time.monotonic() - start

    def record(self, iteration: int) -> None:
        summary = self._summary(iteration)
        if len(self._ends) == 1:
            say("  ".join(["iteration", *COLUMNS, "seconds", "   left"]))
        self._ends = [*self._ends[-RECENT:], time.monotonic()]
        seconds = self._ends[-1] - self._ends[-2]
        pace = (self._ends[-1] - self._ends[0]) / (len(self._ends) - 1)
        left = timedelta(seconds=round(pace * (self._last - iteration)))
        cells = [
            (format(summary[name], form) if name in summary else "-").rjust(len(name))
            for name, form in COLUMNS.items()
        ]
        say("  ".join([f"{iteration:9}", *cells, f"{seconds:7.1f}", str(left)]))
        self._bar.update(self._task, completed=iteration, left=f"{left} left")
        waited = self._note_waits(iteration) if self.waits.samplers else {}
        times = self._seconds | waited | {"seconds/iteration": seconds}
        self._tracker.log_iterations(iteration, times)
        self._pages.refresh(iteration, str(left))
        self._seconds.clear()
        self._mind_the_signal(iteration, summary)

    def evaluated(self, iteration: int, evaluation: Evaluation | None) -> None:
        self._begun = time.monotonic()
        if evaluation:
            self._tracker.log_evaluation(iteration, evaluation)

    def _note_waits(self, iteration: int) -> dict[str, float]:
        seconds = self._ends[-1] - self._begun
        samplers, learners, verifying = (
            self._seconds.get(f"seconds/{stage}", 0.0) for stage in ("rollout", "update", "verify")
        )
        if iteration in self._typical:
            self.waits = self.waits.plus(seconds, seconds - samplers, seconds - learners, verifying)
            self.waits.write(self._journal.folder)
        return {
            "seconds/samplers_waited": seconds - samplers,
            "seconds/learners_waited": seconds - learners,
        }

    def _mind_the_signal(self, iteration: int, summary: dict[str, float]) -> None:
        advice, patience = signal_advice(summary), self._params.train.patience
        if not advice:
            return
        recent = range(iteration, 0, -1)[:patience]
        idle = len(list(takewhile(lambda each: not self._summary(each)["signal"], recent)))
        if idle == patience and iteration < self._last:
            raise UserError(
                f"Stopped after {idle} idle iterations. To go on, raise train.patience. For the "
                f"policy as it stands, run `rlvr publish`; to change course, `rlvr branch`. "
                f"{advice}"
            )
        if idle == 1:
            warn(advice)

    def _summary(self, iteration: int) -> dict[str, float]:
        return read_json(self._journal.files(iteration).summary)


@contextmanager
def monitoring(experiment: Experiment, done: int) -> Iterator[Monitor]:
    bar = Progress(
        TextColumn("{task.description:9}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
        console=console,
        transient=True,
        refresh_per_second=1,
        disable=not console.is_terminal,
    )
    tracker = Tracker(experiment)
    pages = Pages(experiment, tracker, done)
    facts = {"journal": str(experiment.journal.folder), "base": str(experiment.base or "")}
    with in_progress(experiment.state, **facts), tracker.training(done), pages.shown(), bar:
        monitor = Monitor(experiment, done, bar, tracker, pages)
        yield monitor
    if monitor.waits.seconds:
        say(str(monitor.waits))
