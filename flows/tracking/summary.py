"""A flow run's summary in Prefect's UI."""

import json
from pathlib import Path
from urllib.parse import quote

from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.compare.tables import Table, as_markdown
from rlvr.stages.params.settings import Params

MEASURES = ("accuracy", "reward", "length", "truncated", "signal", "entropy")


def training_summary(params: Params, journal: Journal, reached: int, status: str) -> str:
    """What is trained, and the first and latest iterations' figures."""
    caption = (
        f"{params.title}. Run {journal.key} is {status.lower()} at iteration {reached} of "
        f"{params.train.iterations}."
    )
    rows = []
    for iteration in sorted({1, reached} if reached else ()):
        figures = read_json(journal.files(iteration).summary)
        cells = (f"{figures[name]:.3f}" if name in figures else "-" for name in MEASURES)
        rows.append([str(iteration), *cells])
    return as_markdown(Table(caption, ["iteration", *MEASURES], rows))


def pipeline_summary(root: Path) -> str:
    metrics = json.loads((root / "metrics.json").read_bytes())
    rows = [
        [name, *(f"{metrics[policy][name]['accuracy']:.3f}" for policy in ("base", "trained"))]
        for name in metrics["trained"]
    ]
    return as_markdown(Table("Accuracy on the eval sets", ["set", "base", "trained"], rows))


def attach_summary(key: str, markdown: str, mlflow_url: str | None) -> None:
    """Outside a flow there is nothing to attach it to. It is never a reason for a run to fail."""
    from prefect.artifacts import create_markdown_artifact
    from prefect.context import FlowRunContext

    if not FlowRunContext.get():
        return
    if mlflow_url:
        markdown += f"\n\n[This run in MLflow]({quote(mlflow_url, safe=':/#%[]')})"
    try:
        create_markdown_artifact(markdown, key=key)
    except Exception as error:
        warn(f"Prefect did not take the run's summary ({type(error).__name__}).")
