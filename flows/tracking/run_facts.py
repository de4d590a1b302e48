"""What an experiment's MLflow run says: params, tags, data sets, a description and small files."""

import io
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from rlvr.flows.tracking.experiment import DVC_EXPERIMENT, Experiment
from rlvr.flows.tracking.mlflow_runs import as_texts, safe_name, without_login
from rlvr.flows.tracking.run_choice import ITERATIONS, SCORING
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.checkpoints import POLICY
from rlvr.stages.artifacts.curves import curves_csv
from rlvr.stages.evaluate.results import Evaluation
from rlvr.stages.evaluate.wording import flattery, with_interval
from rlvr.stages.params.changes import CHANGES
from rlvr.stages.params.data import SourceSpec, as_sources
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.settings import Params
from rlvr.stages.printable import mlflow_text
from rlvr.stages.report.groups import shown_groups
from rlvr.stages.report.published import StoredRun
from rlvr.stages.report.samples import as_table
from rlvr.stages.report.stage import run_page

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

REPORT, SAMPLES = "report.html", "samples.json"


def written_params(params: Params) -> dict[str, str]:
    """`data.train` is left for the digest of the problems, and their source is `data.source`."""
    left_out: Any = {"data": {"train"}, "train": {"iterations", "epochs", "stop_after"}}
    written = flatten(params.model_dump(mode="json", exclude=left_out))
    changes = without_login("; ".join(map(str, params.train.changes))) or "none"
    return as_texts(written | {"data.source": _paths(params.data.train), CHANGES: changes})


def run_params(experiment: Experiment) -> dict[str, str]:
    params, record = experiment.params, read_json(experiment.journal.record)
    libraries = {k: v for k, v in record["software"].items() if not k.startswith("rlvr/")}
    more = {"method": params.method._asdict(), "software": libraries}
    trained = {key: value for key, value in record["experiment"].items() if key != CHANGES}
    return written_params(params) | as_texts(trained | flatten(more))


def run_tags(experiment: Experiment) -> dict[str, str]:
    """Few, since MLflow puts them all above the description."""
    params, workspace = experiment.params, experiment.state.parent
    tags = {
        "variant": params.variant,
        "model.name": params.model.name,
        "data.train": _paths(params.data.train),
        ITERATIONS: experiment.iterations,
        SCORING: experiment.scoring,
        "mlflow.source.name": workspace.name,
        "mlflow.source.type": "LOCAL",
        "mlflow.loggedArtifacts": [{"path": SAMPLES, "type": "table"}],
    }
    if commit := _git_commit(workspace):
        tags["mlflow.source.git.commit"] = commit
    return as_texts(tags | experiment.tags)


def run_datasets(experiment: Experiment) -> Iterator["DatasetInput"]:
    data, record = experiment.params.data, read_json(experiment.journal.record)
    name = ", ".join(Path(source.path).name for source in as_sources(data.train))
    yield _dataset(name, data.train, record["experiment"]["data.train"], "training")
    for name in data.eval_names():
        source = data.eval.get(name, data.train)
        yield _dataset(name, source, experiment.evaluation, "eval")


def evaluation_metrics(evaluation: Evaluation) -> dict[str, float]:
    return {
        safe_name(f"eval/{name}/{figure}"): value
        for name, result in evaluation.sets.items()
        for figure, value in result.metrics().items()
    }


def result_metrics(evaluation: Evaluation) -> dict[str, float]:
    """A best policy's have names of their own, since MLflow shows a metric's last step."""
    figures = evaluation_metrics(evaluation)
    if not evaluation.iteration:
        return figures
    best = {name.replace("eval/", "best/", 1): float(value) for name, value in figures.items()}
    return best | {"best/iteration": evaluation.iteration}


def iteration_metrics(experiment: Experiment, step: int) -> dict[str, float]:
    """`changes` is how many are in force, so its curve steps up at each."""
    params = experiment.params
    marks = {"changes": len(params.until(step).train.changes)} if params.train.changes else {}
    return read_json(experiment.journal.files(step).summary) | {"iteration": step} | marks


def headline_metrics(evaluation: Evaluation) -> dict[str, float]:
    return {
        headline_name(name, end): value
        for name, result in evaluation.sets.items()
        for end, value in zip(("", " low", " high"), result.accuracy, strict=True)
    }


def headline_name(eval_set: str, end: str = "") -> str:
    """With its capital it sorts before `accuracy`, which is only the last batch's."""
    return safe_name(f"Held-out accuracy/{eval_set}{end}")


def policy_folder(experiment: Experiment, run: StoredRun) -> Path:
    """In the journal, since artifacts/policy goes on to hold another run's."""
    journal, best = experiment.journal, run.trained.iteration
    return journal.best(best) / POLICY if best else journal.policy(experiment.iterations)


def description(experiment: Experiment, run: StoredRun | None, page: Callable[[str], str]) -> str:
    """`page` gives an artifact's address in MLflow. Without `run`, there is no result yet."""
    files = (f"[{name}]({page(name)})" for name in (REPORT, SAMPLES, "params.yaml"))
    lines = [" · ".join(files)]  # first, since MLflow veils all but the top of a description
    lines += [_result_line(run, name) for name in run.trained.sets] if run else []
    lines.append(mlflow_text(f"{experiment.params.title}, {experiment.iterations} iterations."))
    lines += [mlflow_text(without_login(f"Changed {c}")) for c in experiment.params.train.changes]
    if run:
        in_dvc = experiment.tags.get(DVC_EXPERIMENT)
        again = f"`dvc exp apply {in_dvc}`" if in_dvc else "`rlvr run` with this params.yaml"
        policy = mlflow_text(str(policy_folder(experiment, run)))
        lines.append(
            f"Policy: {policy}, until the journal is trained further or cleaned. {again} puts it "
            "in artifacts/policy."
        )
    return "\n\n".join(lines)


def resolved_settings(experiment: Experiment) -> str:
    """A params.yaml with every value spelt out, and a hub model's commit."""
    settings = experiment.params.model_dump(mode="json")
    _, is_on_hub, commit = read_json(experiment.journal.record)["experiment"]["model"].partition(
        "@"
    )
    if is_on_hub:
        settings["model"]["revision"] = commit
    text = io.StringIO()
    YAML().dump(settings, text)
    return text.getvalue()


def progress_files(experiment: Experiment, run: StoredRun) -> dict[str, str]:
    """Those that change as the run goes on, by name."""
    groups = (group for each in reversed(shown_groups(run).values()) for group in each)
    table = as_table(groups)
    return {
        REPORT: run_page(run, experiment.audit),
        SAMPLES: json.dumps(table),  # as `mlflow.log_table` would, which can only append
        "curves.csv": curves_csv(run.summaries),
        "run.json": experiment.journal.record.read_text(encoding="utf-8"),
    }


def _result_line(run: StoredRun, name: str) -> str:
    before, after = run.base.sets[name], run.trained.sets[name]
    return (
        f"**Accuracy on {mlflow_text(name)}: {with_interval(after.accuracy)}**, from "
        f"{before.accuracy.value:.3f}; change {with_interval(run.changes[name], '+')} on "
        f"{after.coverage} problems{flattery(after)}."
    )


def _dataset(name: str, source: SourceSpec, digest: str, context: str) -> "DatasetInput":
    from mlflow.entities import Dataset, DatasetInput, InputTag

    dataset = Dataset(name[:500], digest, "local", json.dumps({"uri": _paths(source)}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def _paths(source: SourceSpec) -> str:
    return without_login(", ".join(each.path for each in as_sources(source)))


def _git_commit(folder: Path) -> str:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
