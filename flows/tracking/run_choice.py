"""Which of a journal's MLflow runs is an experiment's. A finished one takes only its own sequel."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rlvr.flows.tracking.experiment import DVC_EXPERIMENT, Experiment

if TYPE_CHECKING:
    from mlflow.entities import Run

ITERATIONS = "train.iterations"
"""A tag, since a run may be lengthened and MLflow refuses a new value for a param."""
SCORING = "rlvr.scoring"
"""`Experiment.scoring`. The runs of format 1 lack it, and only their figures can tell."""
EVALUATED = "rlvr.evaluated"
"""The iteration whose policy the run's result is of."""


def run_to_train(runs: Sequence["Run"], experiment: Experiment) -> "Run | None":
    """Its own, or else one that it continues. `runs` are the journal's, newest first.

    A DVC experiment, such as a comparison's trial, stays what it was. So it continues no other
    run, and none continues it.
    """
    if own := [run for run in runs if _is_same(run, experiment)]:
        return own[0]
    if DVC_EXPERIMENT in experiment.tags:
        return None
    earlier = [r for r in runs if _leads_to(r, experiment) and DVC_EXPERIMENT not in r.data.tags]
    return max(earlier, key=reached, default=None)


def run_with_result(
    runs: Sequence["Run"], experiment: Experiment, figures: Mapping[str, float]
) -> "Run | None":
    """One that has these final figures already."""
    done = (run for run in runs if has_result(run, experiment))
    return next((run for run in done if figures.items() <= run.data.metrics.items()), None)


def has_result(run: "Run", experiment: Experiment) -> bool:
    tags = run.data.tags
    is_evaluated = SCORING not in tags or tags.get(EVALUATED) == str(experiment.iterations)
    return is_trained(run, experiment) and is_evaluated


def is_trained(run: "Run", experiment: Experiment) -> bool:
    is_complete = run.info.status == "FINISHED" and reached(run) == experiment.iterations
    return is_complete and _is_same(run, experiment)


def reached(run: "Run") -> int:
    return int(run.data.metrics.get("iteration", 0))


def _is_same(run: "Run", experiment: Experiment) -> bool:
    return _leads_to(run, experiment) and run.data.tags.get(ITERATIONS) == str(
        experiment.iterations
    )


def _leads_to(run: "Run", experiment: Experiment) -> bool:
    is_scored_alike = run.data.tags.get(SCORING, experiment.scoring) == experiment.scoring
    return bool(is_scored_alike) and reached(run) <= experiment.iterations
