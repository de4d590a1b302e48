"""Charts as inline SVG. Their colours and fonts come from the page's style sheet."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from rlvr.stages.html.page import environment

WIDTH, HEIGHT = 360, 218
TOP, BOTTOM = 12, 168
"""The plot's edges, in the units of the view box."""
DIGIT = 10
"""A digit's width in those units, in the narrowest window. There text takes the most room."""
MAX_DOTS = 40
"""A series with more points is drawn as a line only."""
LINE_HEIGHT, ROW_HEIGHT, GROUP_GAP = 16, 12, 12
"""For interval charts, in pixels. They are not scaled: their x is in percent of the width."""
MAX_LABEL = 120


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


class Interval(NamedTuple):
    """One row of an interval chart. With no `low` and `high` it is a point.

    Neighbours with the same `label` share it, and a legend names their `series`.
    """

    label: str
    value: float
    low: float | None = None
    high: float | None = None
    colour: int = 0
    series: str = ""


@dataclass(frozen=True)
class Axis:
    """Maps values to positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: list[float]

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def line_chart(
    title: str,
    series: Sequence[Series],
    *,
    x_label: str = "iteration",
    note: str = "",
    events: Mapping[int, str] = {},
) -> Markup:
    """A line per series, with a band if it has `low` and `high`. Empty series are left out.

    Each of `events` is a dashed line at its x.
    """
    series = [each for each in series if len(each.x)]
    if not series:
        return Markup()
    xs = [value for each in series for value in each.x]
    ys = [value for each in series for value in (*each.y, *each.low, *each.high)]
    y = _axis([*ys, 0], BOTTOM, TOP)
    integers = all(isinstance(value, int) for value in xs)
    x = _axis(xs, *_sides(y, _number(max(xs))), tight=True, integers=integers)
    lines = [
        {
            "name": each.name,
            "path": _points(x, y, each.x, each.y),
            "band": _points(x, y, [*each.x, *each.x[::-1]], [*each.low, *each.high[::-1]])
            if len(each.low)
            else "",
            "dots": list(zip(each.x, each.y, strict=True)) if len(each.x) <= MAX_DOTS else [],
        }
        for each in series
    ]
    return _draw(
        "lines",
        title=title,
        note=note,
        keys={each.name: colour for colour, each in enumerate(series)},
        x=x,
        y=y,
        marks=_marks(x, DIGIT),
        x_label=x_label,
        lines=lines,
        events={at: text for at, text in events.items() if x.low <= at <= x.high},
    )


def bar_chart(
    title: str,
    labels: Sequence[str],
    series: dict[str, Sequence[float]],
    *,
    x_label: str = "",
    note: str = "",
) -> Markup:
    """For each label, a bar per series."""
    if not labels or not series:
        return Markup()
    y = _axis([0, *(value for values in series.values() for value in values)], BOTTOM, TOP)
    x = Axis(-0.5, len(labels) - 0.5, *_sides(y, labels[-1]), list(range(len(labels))))
    slot = (x.end - x.start) / len(labels)
    width = 0.8 * slot / len(series)
    bars = [
        {
            "x": round(x.start + (index + 0.1) * slot + colour * width, 1),
            "value": value,
            "colour": colour,
            "name": f"{name}, {labels[index]}",
        }
        for colour, (name, values) in enumerate(series.items())
        for index, value in enumerate(values)
    ]
    return _draw(
        "bars",
        title=title,
        note=note,
        keys={name: colour for colour, name in enumerate(series)},
        x=x,
        y=y,
        marks=_marks(x, DIGIT, labels),
        x_label=x_label,
        bars=bars,
        width=round(width, 1),
    )


def interval_chart(
    title: str,
    rows: Sequence[Interval],
    *,
    reference: float | None = None,
    x_includes: Sequence[float] = (),
    note: str = "",
) -> Markup:
    """A row per estimate. `reference` draws a vertical line, such as at a difference of 0."""
    if not rows:
        return Markup()
    values = [value for row in rows for value in (row.value, row.low, row.high)]
    shown = [value for value in (*values, reference, *x_includes) if value is not None]
    x = _axis(shown, 8, 92)
    labels, placed, y = [], [], 0
    for label, members in groupby(rows, lambda row: row.label):
        for line in _wrapped(label):
            y += LINE_HEIGHT
            labels.append((y, line))
        for row in members:
            y += ROW_HEIGHT
            placed.append((y, row))
        y += GROUP_GAP
    return _draw(
        "intervals",
        title=title,
        note=note,
        keys={row.series: row.colour for row in rows},
        x=x,
        marks=_marks(x, 100 * DIGIT / WIDTH),
        labels=labels,
        rows=placed,
        bottom=y,
        reference=reference,
    )


def _wrapped(label: str) -> list[str]:
    """Lines that fit the narrowest window, since SVG does not wrap text."""
    if len(label) > MAX_LABEL:
        label = f"{label[: MAX_LABEL // 2]}…{label[-MAX_LABEL // 2 :]}"
    broad = sum(each.isupper() or not each.isascii() for each in label)
    return textwrap.wrap(label, max(20, 32 - broad))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _sides(y: Axis, last_mark: str) -> tuple[float, float]:
    """The plot's left and right edges, which leave room for the labels of both axes."""
    longest = max(len(_number(tick)) for tick in y.ticks)
    return DIGIT * (longest + 1), WIDTH - DIGIT * max(3, len(last_mark) + 1) / 2


def _marks(x: Axis, digit: float, labels: Sequence[str] = ()) -> list[tuple[float, str]]:
    """The ticks' places and labels, thinned out so that none touch. A tick at 0 is kept."""
    marks = list(zip(map(x, x.ticks), labels or map(_number, x.ticks), strict=True))
    if len(marks) < 2:
        return marks
    needed = digit * (max(len(label) for _, label in marks) + 0.2)
    every = math.ceil(needed * (len(marks) - 1) / (marks[-1][0] - marks[0][0]))
    return marks[x.ticks.index(0) % every if 0 in x.ticks else 0 :: every]


def _axis(
    values: Sequence[float],
    start: float,
    end: float,
    *,
    tight: bool = False,
    integers: bool = False,
) -> Axis:
    """Ticks at round numbers. Unless `tight`, the axis ends on ticks."""
    low, high = min(values), max(values)
    if math.isclose(low, high, abs_tol=1e-12):
        low, high = (low - 1, high + 1) if low and tight else (low, low + max(1, abs(low)))
    rough_step = (high - low) / 5
    unit = 10.0 ** math.floor(math.log10(rough_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough_step * 0.999)
    step = max(step, 1) if integers else step
    multiples = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [index * step for index in multiples]
    if tight:
        return Axis(low, high, start, end, [tick for tick in ticks if low <= tick <= high + 1e-9])
    return Axis(ticks[0], ticks[-1], start, end, ticks)


def _points(x: Axis, y: Axis, xs: Sequence[float], ys: Sequence[float]) -> str:
    return " ".join(f"{x(a)},{y(b)}" for a, b in zip(xs, ys, strict=True))


def _draw(macro: str, **values: Any) -> Markup:
    return Markup(getattr(_macros(), macro)(**values))


@cache
def _macros() -> object:
    shared = {"box": {"width": WIDTH, "height": HEIGHT}, "number": _number}
    return environment().get_template("charts.html", globals=shared).module
