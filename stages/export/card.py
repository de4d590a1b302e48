"""A model card, from the run's record and its evaluations."""

import json

from rlvr.stages.compare.tables import Table, as_markdown
from rlvr.stages.evaluate.results import SetResult
from rlvr.stages.evaluate.wording import flattery, with_interval
from rlvr.stages.params.changes import CHANGES
from rlvr.stages.printable import markdown_text
from rlvr.stages.report.published import StoredRun


def model_card(run: StoredRun, precision: str) -> str:
    name, _, commit = run.settings["model"].partition("@")
    head = {"library_name": "transformers", "pipeline_tag": "text-generation"}
    head |= {"base_model": name} if commit else {}
    facts = [*(f"{key}: {json.dumps(value)}" for key, value in head.items()), "tags: [rlvr]"]
    base = f"{run.model} ({f'commit {commit}' if commit else f'digest {name}'})"
    which = f"the best of {run.last} iterations, that after {run.evaluated_at}"
    summary = (
        f"{base} after reinforcement learning with verifiable rewards, by {run.variant}. This is "
        f"{which if run.trained.iteration else f'the policy after {run.last} iterations'} of run "
        f"{run.record['key']}. The base model's licence applies."
    )
    parts = ["\n".join(["---", *facts, "---"]), f"# {markdown_text(run.model)}, post-trained"]
    parts += [markdown_text(summary), "## Results", *_results(run, precision), "## Training"]
    history = [change for change in run.history if change.after < run.evaluated_at]
    parts += [f"- Changed {markdown_text(str(change))}" for change in history]
    settings = {k: v for k, v in run.settings.items() if v is not None and k != CHANGES}
    libraries = {k: v for k, v in run.record["software"].items() if not k.startswith("rlvr/")}
    for caption, values in {"Settings at the start.": settings, "Libraries.": libraries}.items():
        rows = [[k, v if isinstance(v, str) else json.dumps(v)] for k, v in values.items()]
        parts.append(as_markdown(Table(caption, ["name", "value"], rows)))
    return "\n\n".join(parts) + "\n"


def _results(run: StoredRun, precision: str) -> list[str]:
    rows = [
        [
            name,
            with_interval(run.base.sets[name].accuracy),
            with_interval(after.accuracy) + flattery(after),
            _protocol(after),
        ]
        for name, after in run.trained.sets.items()
    ]
    caption = "Accuracy with 95% intervals over problems, from one seed."
    if precision != "fp32":
        caption += f" It was measured before the weights were rounded to {precision}."
    header = ["set", "base model", "this model", "protocol"]
    return [as_markdown(Table(caption, header, rows)) if rows else "The run has no eval set."]


def _protocol(result: SetResult) -> str:
    parts = [f"{result.coverage} problems", f"avg@{result.samples}"]
    parts.append(f"temperature {result.temperature:g}")
    parts += [f"top-p {result.top_p:g}"] if result.top_p < 1 else []
    parts += [f"top-k {result.top_k}"] if result.top_k else []
    return ", ".join([*parts, f"up to {result.max_tokens:,} tokens"])
