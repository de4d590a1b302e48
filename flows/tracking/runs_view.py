"""A saved view of MLflow's table of runs, which by default has no column of results."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlvr.flows.tracking.mlflow_runs import TRAINING_VIEW
from rlvr.flows.tracking.run_choice import ITERATIONS
from rlvr.flows.tracking.run_facts import headline_name

if TYPE_CHECKING:
    from mlflow import MlflowClient

TAG = "mlflow.sharedViewState.rlvr"


def runs_view_page(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs?{TRAINING_VIEW}&viewStateShareKey=rlvr"


def save_runs_view(client: "MlflowClient", experiment: str, eval_sets: Sequence[str]) -> None:
    """In the form in which MLflow's UI saves one."""
    names = [headline_name(name, end) for name in eval_sets for end in ("", " low", " high")]
    columns = [*(f"metrics.`{name}`" for name in names), f"tags.`{ITERATIONS}`"]
    widths = {"attributes.`Run Name`": 360} | dict.fromkeys(columns[:-1], 230) | {columns[-1]: 130}
    state = {"selectedColumns": columns, "columnOrder": list(widths), "columnWidths": widths}
    view = {"name": "Held-out accuracy", "createdAt": 0, "state": json.dumps(state)}
    client.set_experiment_tag(experiment, TAG, json.dumps(view))
