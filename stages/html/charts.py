"""Charts as inline SVG. Their colours and fonts come from the page's style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from markupsafe import Markup

from rlvr.stages.html.page import environment

WIDTH, HEIGHT = 360, 200
LEFT, RIGHT, TOP, BOTTOM = 48, 346, 8, 164
"""The plot's edges, in the units of the view box."""
MAX_DOTS = 40
"""A series with more points is drawn as a line only."""
INTERVALS_WIDTH, LABEL_WIDTH, ROW_HEIGHT = 720, 230, 26
"""For interval charts: the whole width, the part that labels take, and a row's height."""


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


class Interval(NamedTuple):
    """One row of an interval chart. With no `low` and `high` it is a point."""

    label: str
    value: float
    low: float | None = None
    high: float | None = None
    colour: int = 0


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
    title: str, series: Sequence[Series], *, x_label: str = "iteration", note: str = ""
) -> Markup:
    """A line per series, with a band if it has `low` and `high`. Empty series are left out."""
    series = [each for each in series if len(each.x)]
    if not series:
        return Markup()
    xs = [value for each in series for value in each.x]
    ys = [value for each in series for value in (*each.y, *each.low, *each.high)]
    x = _axis(xs, LEFT, RIGHT, tight=True, integers=all(isinstance(value, int) for value in xs))
    y = _axis([*ys, 0], BOTTOM, TOP)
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
    return _draw("lines", title=title, note=note, x=x, y=y, x_label=x_label, lines=lines)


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
    slot = (RIGHT - LEFT) / len(labels)
    width = 0.8 * slot / len(series)
    bars = [
        {
            "x": round(LEFT + (index + 0.1) * slot + colour * width, 1),
            "value": value,
            "colour": colour,
            "name": f"{name}, {labels[index]}",
        }
        for colour, (name, values) in enumerate(series.items())
        for index, value in enumerate(values)
    ]
    marks = [(round(LEFT + (index + 0.5) * slot, 1), label) for index, label in enumerate(labels)]
    return _draw(
        "bars",
        title=title,
        note=note,
        y=y,
        x_label=x_label,
        bars=bars,
        width=round(width, 1),
        marks=marks[:: math.ceil(len(marks) / 10)],
        names=list(series),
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
    x = _axis(shown, LABEL_WIDTH, INTERVALS_WIDTH - 20)
    return _draw("intervals", title=title, note=note, x=x, rows=rows, reference=reference)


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
    sizes = {"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM}
    box = sizes | {"wide": INTERVALS_WIDTH, "labels": LABEL_WIDTH, "row": ROW_HEIGHT}
    return environment().get_template("charts.html", globals={"box": box}).module
