"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest

from rlvr.stages.errors import UserError
from rlvr.stages.prepare.columns import ANSWERS, normal_name
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Row, Warn, too_large

DELIMITERS = ",\t;|"
HEADER_WITHIN = 50
TEXT_FORMULA = re.compile(r'="([^"]*)"')
"""How `025` is written to keep its zero in a spreadsheet."""
DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
RETYPED = re.compile(r"\d[.,]\d+E\+\d\d|\d\d?[-.] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d")
"""What a spreadsheet makes of a long integer (1.23457E+19) or of a fraction (02-Jan)."""
SPLIT_NUMBER = re.compile(r"-?\$?[1-9]\d{0,2},\d{3}(?:\.\d+)?")


class _SplitAnswers:
    """In a row that lacks its last cell, an unquoted `1,080` fills the answer and the next column.

    The sign of it is a group of three digits in a column that does not otherwise hold numbers.
    """

    def __init__(self, header: list[str]) -> None:
        self._index = next((header.index(name) for name in ANSWERS if name in header), len(header))
        self._suspect = ""
        self._numbers = self._others = 0

    def note(self, where: str, cells: list[str]) -> None:
        answer, following = [*cells[self._index : self._index + 2], "", ""][:2]
        if not self._suspect and SPLIT_NUMBER.fullmatch(f"{answer},{following}"):
            self._suspect = (
                f"{where}: the answer is read as {answer}. If it is {answer},{following}"
            )
        elif following[:1].isdigit():
            self._numbers += 1
        else:
            self._others += 1

    def report(self, warn: Warn) -> None:
        if self._suspect and (self._others or not self._numbers):
            warn(f"{self._suspect}, put it in double quotes.")


def csv_rows(lines: Iterator[str], name: str, known: Collection[str], warn: Warn) -> Iterator[Row]:
    """The header is the line with the most `known` column names, whatever stands above it."""
    csv.field_size_limit(MAX_ROW_SIZE)
    opening = list(islice(lines, HEADER_WITHIN))
    delimiter, skipped = _find_header(opening, known)
    records = _records(chain(opening[skipped:], lines), delimiter, name, skipped)
    header_where, titles = next(records, (name, []))
    header = _column_names(titles, header_where)
    doubts = {RETYPED: "If a spreadsheet made it from another number, format the column as text."}
    if delimiter == ";":
        doubts[DECIMAL_COMMA] = "If its comma is a decimal comma, write a point in such answers."
    split_answers = _SplitAnswers(header)
    for where, cells in records:
        if cells == titles:  # Files joined with `cat` repeat their header.
            continue
        if any(cell and not column for column, cell in zip_longest(header, cells)):
            raise UserError(
                f"{where}: the row has more cells than the header has names. "
                f"Put double quotes around each cell that holds {delimiter!r}."
            )
        row = {column: cell for column, cell in zip_longest(header, cells, fillvalue="") if column}
        answer = next((row[column] for column in ANSWERS if column in row), "")
        for pattern in [pattern for pattern in doubts if pattern.fullmatch(answer)]:
            warn(f"{where}: the answer {answer} is kept as written. {doubts.pop(pattern)}")
        split_answers.note(where, cells)
        yield Row(where, row)
    if delimiter == ",":
        split_answers.report(warn)


def _find_header(opening: list[str], known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and how many lines stand above the header."""

    def merit(choice: tuple[str, int]) -> tuple[int, int, int]:
        delimiter, index = choice
        cells = next(csv.reader([opening[index][:10_000]], delimiter=delimiter), [])
        names = {normal_name(cell.strip(' "')) for cell in cells}
        return len(names.intersection(known)), -index, len(cells)

    choices = [(delimiter, index) for index in range(len(opening)) for delimiter in DELIMITERS]
    return max(choices, key=merit, default=(",", 0))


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
            if "field limit" in str(error):
                raise too_large(where) from None
            raise UserError(
                f"{where}: the quotes do not match ({error}). "
                'Put a cell that holds " in double quotes, and write the inner one as "".'
            ) from None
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
