"""A comparison as tables, and a table as plain text or Markdown."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from rlvr.stages.compare.comparison import Comparison
from rlvr.stages.compare.differences import ERROR_RATE, accuracies, eval_sets
from rlvr.stages.printable import markdown_text


class Table(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def contrast_table(variants: Sequence[str], contrasts: Mapping[str, Sequence[str]]) -> Table:
    rows = [[key, *values] for key, values in contrasts.items()]
    return Table("How the variants differ", ["setting", *variants], rows)


def result_tables(comparison: Comparison) -> list[Table]:
    """One table for each eval set."""
    return [_result_table(comparison, name) for name in eval_sets(comparison.trained)]


def as_text(table: Table) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n  ".join([table.caption, *padded])


def as_markdown(table: Table) -> str:
    header, *rows = (list(map(markdown_text, line)) for line in [table.header, *table.rows])
    lines = (f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])
    return "\n".join([markdown_text(table.caption), "", *lines])


def _result_table(comparison: Comparison, eval_set: str) -> Table:
    found = {each.variant: each for each in comparison.differences if each.eval_set == eval_set}
    rows = []
    for variant in comparison.variants:
        before = accuracies(comparison.base[variant], eval_set).values()
        after = accuracies(comparison.trained[variant], eval_set).values()
        means = [f"{fmean(each):.3f}" if each else "-" for each in (before, after)]
        by_seed = " ".join(f"{value:.3f}" for value in after) or "-"
        if difference := found.get(variant):
            ends = " to ".join(f"{end:+.3f}" for end in difference.interval or ()) or "-"
            versus = [f"{difference.mean:+.3f}", ends, difference.verdict]
        else:
            versus = ["-", "-", "reference" if variant == comparison.variants[0] else "unpaired"]
        rows.append([variant, *means, by_seed, *versus])
    problems = max(len(each.trained.get(eval_set, ())) for each in comparison.outcomes)
    count = len(comparison.differences)
    caption = f"Accuracy on {eval_set}, {problems} problems"
    if count > 1:
        caption += f"; intervals corrected for {count} comparisons"
    if comparison.fork:
        caption += (
            f"; all runs share one trunk of {comparison.fork} iterations, so the intervals hold "
            "for that trunk only"
        )
    if eval_set in comparison.best_by:
        caption += "; this set picked the best policies, so the scores flatter"
    interval = f"{1 - ERROR_RATE:.0%} interval"
    header = ["variant", "base", "trained", "by seed", "difference", interval, "verdict"]
    return Table(caption, header, rows)
