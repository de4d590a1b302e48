from xml.etree import ElementTree

import pytest

from rlvr.stages.html.charts import Interval, Series, bar_chart, interval_chart, line_chart


def shapes(chart, tag):
    return list(ElementTree.fromstring(chart).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def numbers(chart, tag, attribute):
    return [float(shape.get(attribute)) for shape in shapes(chart, tag)]


def percent(shape, attribute):
    return float(shape.get(attribute).removesuffix("%"))


def test_points_lie_at_the_height_of_their_ticks():
    chart = line_chart("a", [Series("a", [1, 2, 3], [0.2, 0.6, 1.0])])
    ticks = {each.text: float(each.get("y")) for each in shapes(chart, "text") if each.get("dy")}
    assert numbers(chart, "circle", "cy") == [ticks["0.2"], ticks["0.6"], ticks["1"]]
    assert ticks["1"] < ticks["0"]


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [1e-9, 3e-9], [-3.0, -1.0], [0, 40_000]])
def test_flat_tiny_and_huge_series_stay_inside_the_chart(values):
    chart = line_chart("a", [Series("a", list(range(1, len(values) + 1)), values)])
    assert len(shapes(chart, "circle")) == len(values)
    assert all(0 < x < 360 for x in numbers(chart, "circle", "cx"))
    assert all(0 < y < 200 for y in numbers(chart, "circle", "cy"))


def test_bars_are_in_proportion_on_both_sides_of_zero():
    chart = bar_chart("a", ["x", "y", "z"], {"a": [1, 3, -2]})
    one, three, minus_two = numbers(chart, "rect", "height")
    assert (three, minus_two) == pytest.approx((3 * one, 2 * one), abs=0.3)
    tops = numbers(chart, "rect", "y")
    assert tops[2] == pytest.approx(tops[0] + one, abs=0.2)


def test_an_interval_that_holds_the_reference_crosses_its_line():
    rows = [Interval("<a>", 0.1, -0.1, 0.3), Interval("b", 0.4, 0.2, 0.6), Interval("c", 0.0)]
    lines = shapes(interval_chart("a", rows, reference=0), "line")
    [zero] = [percent(line, "x1") for line in lines if line.get("class") == "reference"]
    spans = [line for line in lines if line.get("class") == "interval"]
    assert [percent(s, "x1") < zero < percent(s, "x2") for s in spans] == [True, False]


def test_a_long_label_is_wrapped_whole_and_shown_once_for_its_rows():
    label = "grpo+hadw,advantage.function=my formulas.py:centred"
    chart = interval_chart("a", [Interval(label, 0.1, series="x"), Interval(label, 1, series="y")])
    lines = [each.text for each in shapes(chart, "text") if each.get("class") == "label"]
    assert lines == label.split()
    assert [each.text for each in shapes(chart, "title")] == [f"{label}, x: 0.1", f"{label}, y: 1"]
