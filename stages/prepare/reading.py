"""Every row of a source, in order, as a problem."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams, SourceSpec, as_sources
from rlvr.stages.params.rollout import sets_the_task
from rlvr.stages.params.source_names import source_names
from rlvr.stages.params.verify import BUILT_IN_VERIFIERS
from rlvr.stages.prepare import limits, sources
from rlvr.stages.prepare.cautions import file_warnings
from rlvr.stages.prepare.choices import settle_choices
from rlvr.stages.prepare.columns import HEADINGS, normal_name, with_known_names
from rlvr.stages.prepare.csv_rows import csv_rows
from rlvr.stages.prepare.draft import Draft
from rlvr.stages.prepare.function_rows import function_rows
from rlvr.stages.prepare.gold import as_number
from rlvr.stages.prepare.json_rows import json_rows
from rlvr.stages.prepare.layouts import Entry, as_entry, read_row
from rlvr.stages.prepare.pictures import leave_out_pictures
from rlvr.stages.prepare.row_template import row_template
from rlvr.stages.prepare.rows import Row, Warn, plain
from rlvr.stages.prepare.text import read_text
from rlvr.stages.prepare.variants import told_apart
from rlvr.stages.user_code import UserCode

TRAIN_SPLITS = ("train",)
EVAL_SPLITS = ("test", "validation")
COLUMNS_WITHIN = 100
"""So many rows with no prompt column, or no answer column, and a file is refused."""
TOTAL = re.compile(r"(?:grand |sub)?totals?:?|(?:sum|average|mean|count):?", re.I)


def read_entries(
    spec: SourceSpec,
    root: Path,
    *,
    needs_gold: bool = True,
    needs_prompt: bool = True,
    plays: bool = False,
    warn: Warn = lambda warning: None,
    splits: Sequence[str] = TRAIN_SPLITS,
    code: UserCode | None = None,
    pooled_holdout: int = 0,
) -> Iterator[Entry]:
    """Every row, usable or not. `splits` are tried where the source names none.

    `needs_gold` is for the sources that have no verifier of their own, and `plays` for those with
    no environment of their own. A function is run from `code`, and asked only for the rows that
    its `limit` and the holdout need.
    """
    written = as_sources(spec)
    for each, name in zip(written, source_names(written), strict=True):
        source, empty = sources.resolve_benchmark(each, root), True
        compares = source.verifier in BUILT_IN_VERIFIERS if source.verifier else needs_gold
        origin = {"source": name if len(written) > 1 else None, "verifier": source.verifier}
        origin["environment"] = source.environment
        is_played = sets_the_task(source.environment) if source.environment else plays
        needs = (compares, needs_prompt and not is_played, is_played)
        tables: Iterable[Iterator[Row]] = _tables(source, root, splits, warn, is_played)
        if sources.is_function(source, root):
            count = limits.needed(source, pooled_holdout)
            tables = [function_rows(source, code or UserCode(root), count, origin["source"])]
        for rows in tables:
            unread = (
                Draft(row.where, with_known_names(row.cells), source, *needs)
                for row in rows
                if not _is_blank(row)
            )
            entries = _read_file(unread, warn)
            empty = empty and not entries
            yield from (e.changed(**origin) for e in entries) if any(origin.values()) else entries
        if empty:
            raise UserError(f"{source.path} has no rows. Add some, or name another source.")


def _read_file(unread: Iterator[Draft], warn: Warn) -> list[Entry]:
    """Each row by itself, and then what only the whole file can tell."""
    drafts = [_read_row(draft) for draft in islice(unread, COLUMNS_WITHIN)]
    _require_columns(drafts)
    drafts += map(_read_row, unread)
    _leave_out_total(drafts)
    settle_choices(drafts)
    leave_out_pictures(drafts)
    entries = [as_entry(draft) for draft in drafts]
    for warning in file_warnings(drafts):
        warn(warning)
    return told_apart(entries) if entries and entries[0].plays else entries


def _read_row(draft: Draft) -> Draft:
    try:
        plain(draft.cells)  # Fails here, where the row is known, or nowhere.
        read_row(draft)
    except RecursionError:
        raise UserError(f"{draft.where}: the row is nested too deeply. Remove it.") from None
    return draft


def _require_columns(drafts: list[Draft]) -> None:
    """A column that no row so far has means a wrong layout, and not just a bad row."""
    for what, message in drafts[0].lacks.items() if drafts else ():
        if all(what in draft.lacks for draft in drafts):
            raise UserError(message)


def _leave_out_total(drafts: list[Draft]) -> None:
    for draft in takewhile(lambda draft: TOTAL.fullmatch(draft.text), reversed(drafts)):
        if as_number(draft.answer) is not None:
            draft.prompt_fault = "the row is the table's total, and no problem"


def _is_blank(row: Row) -> bool:
    return all(value is None or value == "" for value in row.cells.values())


def _tables(
    source: SourceParams, root: Path, splits: Sequence[str], warn: Warn, plays: bool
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
            yield _file_rows(file, sources.label(file, root), source, warn, plays)


def _mixes_splits(files: list[Path]) -> bool:
    return all(
        any(sources.is_named(file, split) for file in files for split in splits)
        for splits in (TRAIN_SPLITS, EVAL_SPLITS)
    )


def _file_rows(
    file: Path, name: str, source: SourceParams, warn: Warn, plays: bool
) -> Iterator[Row]:
    suffix = sources.suffix(file)
    if suffix == ".py":
        raise UserError(f"{name} is a program. Name its function: {name}:NAME.")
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
    return csv_rows(text, name, HEADINGS.union(map(normal_name, named)), warn, any_columns=plays)
