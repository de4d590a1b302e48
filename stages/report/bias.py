"""How hard the run's prompts were, the bias that theory gives there, and what HA-DW did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from markupsafe import Markup

from rlvr.stages.advantage.bias import baseline_bias
from rlvr.stages.html.charts import Series, bar_chart, line_chart
from rlvr.stages.report.groups import GroupFacts


class Band(NamedTuple):
    """The groups in one range of pass rates. A mean is None where it has no values."""

    name: str
    groups: int
    share: float
    bias: float | None
    raised: float | None
    """HA-DW's mean weight on the samples whose advantage is positive."""
    lowered: float | None
    """The same where it is negative."""


def bands(groups: Sequence[GroupFacts], group_size: int) -> list[Band]:
    """The bias is defined for mixed groups, and is taken at their observed pass rates."""
    members = defaultdict(list)
    for group in sorted(groups, key=lambda group: (group.pass_rate is None, group.pass_rate)):
        members[_band_name(group.pass_rate)].append(group)
    return [
        Band(
            name,
            len(band),
            len(band) / len(groups),
            _mean(baseline_bias(p, group_size) for g in band if (p := g.pass_rate) and p < 1),
            _mean(weight for group in band for weight in group.raised),
            _mean(weight for group in band for weight in group.lowered),
        )
        for name, band in members.items()
    ]


def bias_charts(groups: Sequence[GroupFacts], group_size: int, with_hadw: bool) -> list[Markup]:
    charts = [_difficulty_chart(groups, group_size), _theory_chart(group_size)]
    return [*charts, _weights_chart(groups, group_size)] if with_hadw else charts


def _difficulty_chart(groups: Sequence[GroupFacts], size: int) -> Markup:
    middle = (groups[-1].iteration + 1) // 2
    halves: dict[str, Counter[int]] = defaultdict(Counter)
    for group in groups:
        if group.pass_rate is not None:
            half = "first half" if group.iteration <= middle else "second half"
            halves[half][round(group.pass_rate * size)] += 1
    return bar_chart(
        "Prompt difficulty",
        [str(right) for right in range(size + 1)],
        {
            half: [counts[right] / counts.total() for right in range(size + 1)]
            for half, counts in halves.items()
        },
        x_label=f"right answers in a group of {size}",
        note="The share of groups, in each half of the run.",
    )


def _theory_chart(size: int) -> Markup:
    rates = [step / 100 for step in range(101)]
    return line_chart(
        f"Bias of the baseline at G = {size}",
        [Series("bias", rates, [baseline_bias(rate, size) for rate in rates])],
        x_label="a prompt's true pass rate",
        note="From theory: a mixed group's expected mean, minus the true pass rate.",
    )


def _weights_chart(groups: Sequence[GroupFacts], size: int) -> Markup:
    def series(name: str, side: str) -> Series:
        weights: dict[int, list[float]] = defaultdict(list)
        for group in groups:
            weights[round((group.pass_rate or 0) * size)] += getattr(group, side)
        correct = sorted(count for count in weights if weights[count])
        return Series(name, correct, [fmean(weights[count]) for count in correct])

    return line_chart(
        "HA-DW's weight",
        [series("A > 0", "raised"), series("A < 0", "lowered")],
        x_label=f"right answers in a group of {size}",
        note="The mean factor on a sample's advantage, A.",
    )


def _band_name(pass_rate: float | None) -> str:
    if pass_rate is None:
        return "no verdict"
    if pass_rate in (0, 1):
        return "all right" if pass_rate else "all wrong"
    if pass_rate == 0.5:
        return "half right"
    return "hard: under half right" if pass_rate < 0.5 else "easy: over half right"


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
