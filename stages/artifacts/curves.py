"""The iterations' summaries as one table."""

import csv
import io
from collections.abc import Mapping


def curves_csv(summaries: Mapping[int, Mapping[str, float]]) -> str:
    rows = [{"iteration": iteration, **summary} for iteration, summary in summaries.items()]
    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
