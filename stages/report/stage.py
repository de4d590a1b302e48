"""The run's page."""

from collections import Counter
from pathlib import Path

from rlvr.stages.artifacts.waits import Waits
from rlvr.stages.audit.result import Audit
from rlvr.stages.evaluate.results import Evaluation
from rlvr.stages.html.page import render_page
from rlvr.stages.report.bias import bands, bias_charts
from rlvr.stages.report.curves import evaluation_charts, learning_curves
from rlvr.stages.report.findings import findings
from rlvr.stages.report.groups import shown_groups, survey
from rlvr.stages.report.published import StoredRun

BIAS_SETTINGS = ("rollout.group_size", "advantage.hadw.enabled")
MOST_STATUSES = 20
"""A fault's status holds its message, so there may be one for every sample."""


def run_page(run: StoredRun, audit: Audit | None = None, waits: Waits | None = None) -> str:
    groups, statuses = survey(run)
    size, with_hadw = (run.latest_settings[key] for key in BIAS_SETTINGS)
    since = max((c.after for c in run.history if c.set.keys() & BIAS_SETTINGS), default=0)
    groups = [group for group in groups if group.iteration > since]
    counts = {
        "training": statuses,
        "evaluation, before": _statuses(run.base),
        "evaluation, after": _statuses(run.trained),
    }
    overall = sum(counts.values(), Counter())
    return render_page(
        Path(__file__).parent / "templates" / "run.html",
        run=run,
        since=since,
        with_hadw=with_hadw,
        findings=findings(run, statuses, audit),
        audit=audit,
        waits=waits and str(waits),
        evaluation_charts={name: evaluation_charts(run, name) for name in run.trained.sets},
        curves=learning_curves(run),
        statuses=[status for status, _ in overall.most_common(MOST_STATUSES)],
        rarer_statuses=max(0, len(overall) - MOST_STATUSES),
        counts={name: each for name, each in counts.items() if each},
        groups=len(groups),
        without_signal=sum(not group.has_signal for group in groups),
        bands=bands(groups, size),
        bias_charts=bias_charts(groups, size, with_hadw),
        shown_groups=shown_groups(run),
    )


def _statuses(evaluation: Evaluation) -> Counter[str]:
    return sum((Counter(result.statuses) for result in evaluation.sets.values()), Counter())
