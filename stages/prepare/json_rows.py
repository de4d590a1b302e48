"""JSON Lines and JSON arrays, read a row at a time so that each row knows its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rlvr.stages.errors import UserError
from rlvr.stages.prepare.columns import PROMPTS, normal_name
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Row, WrittenNumber, too_large

DECODER = json.JSONDecoder(parse_float=WrittenNumber)
SPACE = re.compile(r"[\s\ufeff\x1a]*")
LONGEST_TOKEN = len(r"\ud83d\ude00")


def json_rows(chunks: Iterator[str], name: str) -> Iterator[Row]:
    cursor = _Cursor(chunks, name)
    is_first = True
    while start := cursor.peek():
        if start == "[":
            yield from _array(cursor)
        else:
            row = cursor.row()
            yield from _unwrapped(row) if is_first and not cursor.peek() else [row]
        is_first = False


def _array(cursor: "_Cursor") -> Iterator[Row]:
    cursor.skip()
    index = 0
    while (start := cursor.peek()) != "]":
        if not start:
            raise UserError(f"{cursor.where}: the file ends before its closing `]`. Is it whole?")
        index += 1
        row = cursor.row()
        yield row._replace(where=f"{row.where} (item {index})")
        if cursor.peek() == ",":
            cursor.skip()
    cursor.skip()


def _unwrapped(row: Row) -> list[Row]:
    """A file's only object: `{"data": [rows]}` gives its rows; any other is a row itself."""
    lists = [value for value in row.cells.values() if _is_problem_list(value)]
    if len(lists) != 1 or _has_prompt(row.cells):
        return [row]
    return [Row(f"{row.where} (item {n})", cells) for n, cells in enumerate(lists[0], start=1)]


def _is_problem_list(value: Any) -> bool:
    rows = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return bool(rows and value and _has_prompt(value[0]))


def _has_prompt(cells: dict[str, Any]) -> bool:
    return any(normal_name(key) in PROMPTS for key in cells)


class _Cursor:
    """A position in the text, with a buffer that holds little more than the current row."""

    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self.chunks, self.name = chunks, name
        self.text, self.at, self.line = "", 0, 1

    @property
    def where(self) -> str:
        return f"{self.name} line {self.line}"

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            space = SPACE.match(self.text, self.at)
            self._move(space.end() if space else self.at)
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def skip(self) -> None:
        self._move(self.at + 1)

    def row(self) -> Row:
        where = self.where
        value, end = self._decode()
        if end - self.at > MAX_ROW_SIZE:
            raise too_large(where)
        if not isinstance(value, dict):
            raise UserError(f'{where}: a row must be an object such as {{"question": ...}}.')
        self._move(end)
        return Row(where, value)

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                return DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self.text) - LONGEST_TOKEN
                cut_short = near_end or error.msg.startswith("Unterminated string")
                if cut_short and len(self.text) - self.at > MAX_ROW_SIZE:
                    raise too_large(self.where) from None
                line = self.line + self.text.count("\n", self.at, error.pos)
                if not (cut_short and self._read_more()):
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise self._broken(f"{cause} at line {line}, column {error.colno}") from None
            except RecursionError:
                raise self._broken("it is nested too deeply") from None
            except ValueError:
                raise self._broken("an integer has too many digits: put it in quotes") from None

    def _broken(self, cause: str) -> UserError:
        return UserError(f"{self.where}: the row is not valid JSON ({cause}). Mend or remove it.")

    def _move(self, end: int) -> None:
        self.line += self.text.count("\n", self.at, end)
        self.at = end

    def _read_more(self) -> bool:
        """At least doubles what is unread, so that a long row is not parsed once per chunk."""
        unread, more, size = self.text[self.at :], [], 0
        while size <= len(unread) and (chunk := next(self.chunks, None)) is not None:
            more.append(chunk)
            size += len(chunk)
        self.text, self.at = unread + "".join(more), 0
        return size > 0
