"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from statistics import mode
from typing import NamedTuple

from rlvr.stages.errors import UserError
from rlvr.stages.prepare.columns import ANSWERS, normal_name
from rlvr.stages.prepare.headerless import headerless, is_problem
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Row, Warn, too_large

DELIMITERS = ",\t;|"
HEADER_WITHIN = 50
TEXT_FORMULA = re.compile(r'="([^"]*)"')
"""How `025` is written to keep its zero in a spreadsheet."""
DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
RETYPED = re.compile(r"\d[.,]\d+E\+\d\d|\d\d?[-.] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d")
"""What a spreadsheet makes of a long integer (1.23457E+19) or of a fraction (02-Jan)."""
SPLIT_NUMBER = re.compile(r"-?\$?[1-9]\d{0,2},\d{3}(?:\.\d+)?")


class _Answer(NamedTuple):
    where: str
    text: str = ""
    next_cell: str = ""


def csv_rows(
    text: str, name: str, known: Collection[str], warn: Warn, any_columns: bool = False
) -> Iterator[Row]:
    """The header is the line with the most `known` column names, whatever stands above it.

    With `any_columns`, as for an environment, there may be none of those.
    """
    csv.field_size_limit(sys.maxsize)  # The limit is on the row.
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    opening = list(islice(lines, HEADER_WITHIN))
    delimiter, skipped, is_known = _find_header(opening, known)
    bare = None if is_known else headerless(opening, DELIMITERS, name)
    if bare:
        delimiter, skipped = bare.delimiter, bare.skipped
        warn(
            f"{name} has no header: from line {skipped + 1} on, its columns are read as "
            f"{', '.join(bare.titles)}. If they are not, add a line that names them."
        )
    elif any_columns and not is_known:
        delimiter, skipped = _first_full_line(opening)
        if any(line.strip() for line in opening[:skipped]):
            warn(
                f"{name}: line {skipped + 1} is read as the header, and what is above is left out."
            )
    records = _records(chain(opening[skipped:], lines), delimiter, name, skipped)
    header_where, titles = (name, bare.titles) if bare else next(records, (name, []))
    header = _column_names(titles, header_where)
    answer_at = next((header.index(column) for column in ANSWERS if column in header), len(header))
    answers = []
    for where, cells in records:
        if cells == titles:  # Files joined with `cat` repeat their header.
            continue
        if any(cell and not column for column, cell in zip_longest(header, cells)):
            raise UserError(
                f"{where}: the row has more cells than the header has names. "
                f"Put double quotes around each cell that holds {delimiter!r}."
            )
        answers.append(_Answer(where, *cells[answer_at : answer_at + 2]))
        pairs = zip_longest(header, cells, fillvalue="")
        yield Row(where, {column: cell for column, cell in pairs if column})
    _warn_of_retyped(answers, delimiter, warn)
    if delimiter == ",":
        _warn_of_split_number(answers, warn)


def _warn_of_retyped(answers: list[_Answer], delimiter: str, warn: Warn) -> None:
    advice = {RETYPED: "If a spreadsheet made it from another number, format the column as text."}
    if delimiter == ";":
        advice[DECIMAL_COMMA] = "If its comma is a decimal comma, write a point in such answers."
    for pattern, remedy in advice.items():
        if first := next((each for each in answers if pattern.fullmatch(each.text)), None):
            warn(f"{first.where}: the answer {first.text} is kept as written. {remedy}")


def _warn_of_split_number(answers: list[_Answer], warn: Warn) -> None:
    """In a row that lacks its last cell, an unquoted `1,080` fills the answer and the next column.

    The sign of it is a group of three digits in a column that does not otherwise hold numbers.
    """
    for where, text, next_cell in answers:
        if SPLIT_NUMBER.fullmatch(number := f"{text},{next_cell}"):
            if len(answers) == 1 or not all(each.next_cell[:1].isdigit() for each in answers):
                remedy = f"If it is {number}, put it in double quotes."
                warn(f"{where}: the answer is read as {text}. {remedy}")
            return


def _find_header(opening: list[str], known: Collection[str]) -> tuple[str, int, bool]:
    """The delimiter, how many lines stand above the header, and whether it has a known name.

    Not `csv.Sniffer`, which misses the delimiter of 29% of small tables of LaTeX.
    """

    def score(choice: tuple[str, int]) -> tuple[int, int, int]:
        delimiter, index = choice
        cells = next(csv.reader([opening[index][:10_000]], delimiter=delimiter), [])
        names = {normal_name(cell.strip(' "')) for cell in cells}
        count = len(names.intersection(known))
        # An option may be the word "gold" or "solution".
        is_row = count and is_problem(cells) and normal_name(cells[0]) not in known
        return 0 if is_row else count, -index, len(cells)

    choices = [(delimiter, index) for index in range(len(opening)) for delimiter in DELIMITERS]
    best = max(choices, key=score, default=(",", 0))
    return *best, bool(choices and score(best)[0])


def _first_full_line(opening: list[str]) -> tuple[str, int]:
    """The delimiter that splits the most lines, and the first that fills its usual columns."""

    def rows(delimiter: str) -> list[list[str]]:
        return [next(csv.reader([line[:10_000]], delimiter=delimiter), []) for line in opening]

    delimiter = max(DELIMITERS, key=lambda each: sum(len(cells) > 1 for cells in rows(each)))
    # The first cell may be empty: pandas writes its index under no name.
    widths = [1 + sum(map(bool, cells[1:])) if any(cells) else 0 for cells in rows(delimiter)]
    usual = mode([width for width in reversed(widths) if width] or [0])
    return delimiter, next((n for n, width in enumerate(widths) if width >= usual), 0)


def _records(
    lines: Iterable[str], delimiter: str, name: str, skipped: int
) -> Iterator[tuple[str, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f"{name} line {skipped + reader.line_num + 1}"
        try:
            cells = [_cell(cell) for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise UserError(
                f"{where}: the quotes do not match ({error}). "
                'Put a cell that holds " in double quotes, and write the inner one as "".'
            ) from None
        if sum(map(len, cells)) > MAX_ROW_SIZE:
            raise too_large(where)
        if any(cells):
            yield where, cells


def _cell(text: str) -> str:
    formula = TEXT_FORMULA.fullmatch(text)
    return (formula[1] if formula else text).strip()


def _column_names(titles: list[str], where: str) -> list[str]:
    names = [normal_name(title) for title in titles]
    if names and not names[0]:
        names[0] = "unnamed"  # pandas writes its index under an empty name.
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise UserError(f"{where}: two columns are named {name!r}. Rename or remove one.")
        seen.add(name)
    return names
