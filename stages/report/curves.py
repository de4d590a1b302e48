"""The charts of training and of the evaluations."""

from collections.abc import Iterator

from markupsafe import Markup

from rlvr.stages.evaluate.results import SetResult
from rlvr.stages.html.charts import Interval, Series, interval_chart, line_chart
from rlvr.stages.report.published import StoredRun

CURVES = {
    "Reward": (["accuracy", "reward", "anchor"], "On each iteration's own samples."),
    "Chosen problems": (
        ["chosen_accuracy", "retired"],
        "Accuracy on the problems that were chosen, and the share of all that are retired.",
    ),
    "Signal and truncation": (
        ["signal", "truncated"],
        "Shares of groups with a non-zero advantage, and of responses cut off.",
    ),
    "Response length": (["length"], "In tokens."),
    "Turns and tool calls": (["turns", "tool_calls", "tool_errors"], "Means per episode."),
    "Episodes that ended early": (
        ["stopped_at_max_turns", "stopped_at_turn_tokens", "environment_faults"],
        "Shares stopped by rollout.max_turns, by rollout.turn_tokens, and by a fault.",
    ),
    "Entropy": (["entropy"], "In nats per token. Near 0, the policy has stopped exploring."),
    "Policy entropy": (["policy_entropy"], "Of the whole distribution, in nats per token."),
    "Gradient norm": (["grad_norm"], "Before clipping."),
    "Clip share": (["clip_share"], "The share of tokens whose ratio was clipped."),
    "KL divergence": (["kl"], "From the initial model, per token."),
    "Mismatch": (
        ["mismatch"],
        "Mean |sampler - trainer| log-prob. A lag adds the policy's last step.",
    ),
}
"""Chart title -> the metrics that it shows, and a note. A chart of zeros is left out."""
FAMILIES = {
    "accuracy_": ("Accuracy by source", "On each iteration's own samples."),
    "reward_": ("Parts of the reward", "Each before its weight."),
}
"""Metrics that begin alike share a chart. Each of the user's loss, `loss_<name>`, has its own."""
UNIFORM_ONLY = "Only uniformly drawn problems count: chosen ones say little about the policy."
BEFORE_COLOUR, AFTER_COLOUR, COLOURS = 5, 0, 6
MAX_SLICES = 24


def learning_curves(run: StoredRun) -> list[Markup]:
    charts = []
    for title, (names, note) in CURVES.items():
        curves = {name: run.curve(name) for name in names}
        if curves.get("reward") == curves.get("accuracy"):  # one would hide the other
            curves.pop("reward", None)
        if len(names) > 1 or any(curves[names[0]].values()):
            series = [Series(name, [*curve], [*curve.values()]) for name, curve in curves.items()]
            if "accuracy" in names and run.curve("chosen_accuracy"):
                note = UNIFORM_ONLY
            charts.append(line_chart(title, series, note=note, events=_events(run)))
    return [*filter(None, charts), *_named_curves(run)]


def _named_curves(run: StoredRun) -> Iterator[Markup]:
    """Of the metrics that the user's sources, rewards and loss give their names to."""

    def family(prefix: str) -> list[Series]:
        names = dict.fromkeys(name for summary in run.summaries.values() for name in summary)
        curves = {name: run.curve(name) for name in names if name.startswith(prefix)}
        return [Series(k.removeprefix(prefix), [*v], [*v.values()]) for k, v in curves.items()]

    events = _events(run)
    for prefix, (title, note) in FAMILIES.items():
        series = family(prefix)
        for start in range(0, len(series), COLOURS) if len(series) > 1 else ():
            yield line_chart(title, series[start : start + COLOURS], note=note, events=events)
    for each in family("loss_"):
        yield line_chart(f"Loss: {each.name}", [each], note="From update.loss.", events=events)
    for each in family("logged/"):
        yield line_chart(f"Logged: {each.name}", [each], note="By a reward.", events=events)


def evaluation_charts(run: StoredRun, name: str) -> list[Markup]:
    before, after = run.base.sets[name], run.trained.sets[name]
    shared = [column for column in after.splits if column in before.splits]
    splits = [_split_chart(column, before, after) for column in shared]
    return [_accuracy_curve(run, name), *splits]


def _events(run: StoredRun) -> dict[int, str]:
    return {change.after: str(change) for change in run.history}


def _accuracy_curve(run: StoredRun, name: str) -> Markup:
    points = [evaluation.sets[name].accuracy for evaluation in run.evaluations.values()]
    note = "With its 95% interval."
    if len(points) == 2:
        note += " evaluate.every adds points between."
    series = Series("accuracy", list(run.evaluations), *zip(*points, strict=True))
    return line_chart("Accuracy", [series], note=note, events=_events(run))


def _split_chart(column: str, before: SetResult, after: SetResult) -> Markup:
    pairs = list(zip(before.splits[column], after.splits[column], strict=True))
    rows = []
    for old, new in pairs[:MAX_SLICES]:
        label = f"{old.value} ({old.problems:,})"
        rows.append(Interval(label, *old.accuracy, BEFORE_COLOUR, "before"))
        rows.append(Interval(label, *new.accuracy, AFTER_COLOUR, "after"))
    note = "In brackets, the number of problems."
    if len(pairs) > MAX_SLICES:
        note += f" The first {MAX_SLICES} of {len(pairs):,} values; results.json has all."
    return interval_chart(f"Accuracy by {column}", rows, x_includes=(0, 1), note=note)
