"""A comparison's files: an HTML page, its main plot as an SVG file, and its results as JSON."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup, escape

from rlvr.stages.artifacts.atomic import replacing, write_json, write_text
from rlvr.stages.compare.comparison import Comparison
from rlvr.stages.compare.differences import ERROR_RATE, accuracies, eval_sets
from rlvr.stages.compare.tables import contrast_table, result_tables
from rlvr.stages.html.charts import Interval, Series, interval_chart, line_chart
from rlvr.stages.html.page import TEMPLATES, render_page

TEMPLATE = Path(__file__).parent / "templates" / "comparison.html"


def write_comparison(comparison: Comparison, out: Path) -> None:
    plot = _differences_chart(comparison)
    page = render_page(
        TEMPLATE,
        comparison=comparison,
        results=result_tables(comparison),
        contrasts=contrast_table(comparison.variants, comparison.contrasts),
        plot=plot,
        curves=_curves_chart(comparison),
        error_rate=f"{ERROR_RATE:.0%}",
    )
    with replacing(out) as folder:
        write_text(folder / "index.html", page)
        write_json(folder / "results.json", _results_json(comparison))
        if plot:
            write_text(folder / "differences.svg", _standalone_svg(plot))


def _differences_chart(comparison: Comparison) -> Markup:
    several_sets = len(eval_sets(comparison.trained)) > 1
    rows = []
    for each in comparison.differences:
        label = f"{each.variant} on {each.eval_set}" if several_sets else each.variant
        low, high = each.interval or (None, None)
        colour = comparison.variants.index(each.variant)
        rows.append(Interval(label, each.mean, low, high, colour))
    return interval_chart(
        f"Accuracy minus that of {comparison.variants[0]}",
        rows,
        reference=0,
        note="An interval that crosses the dashed line shows no detectable difference.",
    )


def _curves_chart(comparison: Comparison) -> Markup:
    series = []
    for variant in comparison.variants:
        if runs := comparison.runs(variant):
            curves = np.array([run.curve for run in runs])
            known = ~np.isnan(curves).all(axis=0)
            lines = (each(curves[:, known], axis=0) for each in (np.nanmean, np.nanmin, np.nanmax))
            iterations = (np.flatnonzero(known) + 1).tolist()
            series.append(Series(variant, iterations, *(line.tolist() for line in lines)))
    note = "The mean over seeds, in a band from the lowest seed to the highest."
    fork = {comparison.fork: "The shared trunk ends here"} if comparison.fork else {}
    return line_chart("Accuracy on the training problems", series, note=note, events=fork)


def _standalone_svg(chart: Markup) -> str:
    """The chart's SVG element, carrying the styles that it would take from the page."""
    text = str(chart)
    opening, _, rest = text[text.index("<svg") : text.rindex("</svg>")].partition(">")
    styles = (TEMPLATES / "style.css").read_text(encoding="utf-8")
    styles += "svg { max-width: none; background: var(--card); font-family: sans-serif; }"
    return f"{opening}><style>{escape(styles)}</style>{rest}</svg>\n"


def _results_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "variants": comparison.variants,
        "contrasts": comparison.contrasts,
        "experiments": {
            name: {run.seed: run.experiment for run in comparison.runs(name)}
            for name in comparison.variants
        },
        "missing": comparison.missing,
        **({"shared_trunk": comparison.fork} if comparison.fork else {}),
        "accuracy": {
            name: {variant: accuracies(runs, name) for variant, runs in comparison.trained.items()}
            for name in eval_sets(comparison.trained)
        },
        "differences": [
            asdict(each) | {"verdict": each.verdict} for each in comparison.differences
        ],
    }
