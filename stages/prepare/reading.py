"""Every row of a source, in order, as a problem."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams, SourceSpec, as_sources
from rlvr.stages.prepare import sources
from rlvr.stages.prepare.columns import KNOWN, normal_name
from rlvr.stages.prepare.csv_rows import csv_rows
from rlvr.stages.prepare.json_rows import json_rows
from rlvr.stages.prepare.layouts import Entry, Layout
from rlvr.stages.prepare.row_template import row_template
from rlvr.stages.prepare.rows import Row, Warn
from rlvr.stages.prepare.text import read_text

TRAIN_SPLITS = ("train",)
EVAL_SPLITS = ("test", "validation")
COLUMNS_WITHIN = 100
"""So many rows with no prompt column, or no answer column, and a file is refused."""


def read_entries(
    spec: SourceSpec,
    root: Path,
    *,
    needs_gold: bool = True,
    needs_prompt: bool = True,
    warn: Warn = lambda warning: None,
    splits: Sequence[str] = TRAIN_SPLITS,
) -> Iterator[Entry]:
    """Every row, usable or not. `splits` are tried where the source names none."""
    for source in (sources.resolve_benchmark(each, root) for each in as_sources(spec)):
        empty = True
        for rows in _tables(source, root, splits, warn):
            layout = Layout(source, needs_gold=needs_gold, needs_prompt=needs_prompt)
            entries = (_entry(layout, row) for row in rows if not _is_blank(row))
            opening = list(islice(entries, COLUMNS_WITHIN))
            layout.require_columns()
            empty = empty and not opening
            yield from _noting_doubts(chain(opening, entries), warn)
        if empty:
            raise UserError(f"{source.path} has no rows. Add some, or name another source.")


def _noting_doubts(entries: Iterable[Entry], warn: Warn) -> Iterator[Entry]:
    count, first = 0, ""
    for entry in entries:
        if entry.doubt:
            count, first = count + 1, first or f"{entry.where}: {entry.doubt}"
        yield entry
    if count:
        warn(
            f"{first}. Rows with an ambiguous gold ({count:,} in this file) are graded as they "
            "are, but never trained on."
        )


def _is_blank(row: Row) -> bool:
    return all(value is None or value == "" for value in row.cells.values())


def _entry(layout: Layout, row: Row) -> Entry:
    try:
        return layout.read(row)
    except RecursionError:
        raise UserError(f"{row.where}: the row is nested too deeply. Remove it.") from None


def _tables(
    source: SourceParams, root: Path, splits: Sequence[str], warn: Warn
) -> Iterator[Iterator[Row]]:
    path = sources.local_path(source, root)
    if source.path.startswith(sources.BUILTIN):
        numbered = enumerate(sources.builtin_rows(source.path), start=1)
        yield (Row(f"{source.path} row {n}", cells) for n, cells in numbered)
    elif source.path.startswith(sources.HUB):
        from rlvr.stages.prepare.dataset_rows import hub_rows

        name = sources.HUB + sources.label(path, root) if path.is_dir() else source.path
        yield hub_rows(source, root, name, splits)
    elif sources.is_saved_dataset(path):
        from rlvr.stages.prepare.dataset_rows import saved_rows

        yield saved_rows(path, sources.label(path, root), source.split, splits)
    else:
        files = sources.data_files(source, root)
        if len(files) > 1 and _mixes_splits(files):
            warn(
                f"{source.path} has train and test files, and all are read. `split` picks one kind."
            )
        for file in files:
            yield _file_rows(file, sources.label(file, root), source, warn)


def _mixes_splits(files: list[Path]) -> bool:
    return all(
        any(sources.is_named(file, split) for file in files for split in splits)
        for splits in (TRAIN_SPLITS, EVAL_SPLITS)
    )


def _file_rows(file: Path, name: str, source: SourceParams, warn: Warn) -> Iterator[Row]:
    suffix = sources.suffix(file)
    if suffix in (".parquet", ".arrow", ".feather") and file.suffix != ".gz":
        from rlvr.stages.prepare.dataset_rows import arrow_rows, parquet_rows

        return parquet_rows(file, name) if suffix == ".parquet" else arrow_rows(file, name)
    text = read_text(file, name, warn)
    looks_like_json = re.match(r"\s*[{\[]", text) and suffix not in (".csv", ".tsv")
    if looks_like_json or suffix in (".json", ".jsonl", ".ndjson"):
        return json_rows(text, name)
    named = list(filter(None, (source.prompt_column, source.answer_column, source.id_column)))
    if source.row_template:
        named += row_template(source.row_template).columns
    return csv_rows(text, name, KNOWN.union(map(normal_name, named)), warn)
