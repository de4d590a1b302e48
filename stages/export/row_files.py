"""Chat rows as JSON Lines or Parquet that `datasets` loads, however their shapes differ."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlvr.stages.artifacts.atomic import replacing

Row = dict[str, Any]
SUFFIXES = (".jsonl", ".parquet")
ROW_GROUP = 1024
PLAIN_MESSAGE = {"role", "content"}
SURROGATE = re.compile("[\ud800-\udfff]")


class Shapes:
    """The keys and types met so far at each place in the rows."""

    def __init__(self) -> None:
        self._met: dict[tuple[str | None, ...], set[object]] = defaultdict(set)

    def add(self, row: Row) -> bool:
        """Whether the row changes the schema that the rows before it imply."""
        return sum(self._add(value, (name,)) for name, value in row.items()) > 0

    def _add(self, value: object, place: tuple[str | None, ...]) -> bool:
        met = self._met[place]
        if value is None or len(met) > 1:  # what differs once is read as JSON, whatever follows
            return False
        shape = frozenset(value) if isinstance(value, dict) else type(value)
        is_new = shape not in met
        met.add(shape)
        return sum(self._add(each, (*place, key)) for key, each in _inside(value)) > 0 or is_new


def is_loadable(value: object) -> bool:
    """One integer beyond 64 bits, or one lone surrogate, makes `datasets` refuse the whole file."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    if isinstance(value, str):
        return not SURROGATE.search(value)
    return all(is_loadable(key) and is_loadable(each) for key, each in _inside(value))


def write_rows(path: Path, rows: Iterable[Row]) -> int:
    """Returns how many. With none, no file is made."""
    rows = iter(rows)
    if not (first := next(rows, None)):
        return 0
    write = _write_table if path.suffix.lower() == ".parquet" else _write_lines
    shapes, examples, count = Shapes(), [], 0
    with replacing(path) as partial, TemporaryFile("w+", dir=path.parent) as others:
        for row in chain([first], rows):
            count += 1
            if shapes.add(row):  # these go first, since `datasets` infers from a file's start
                examples.append(row)
            else:
                others.write(_line(row))
        others.seek(0)
        write(partial, examples, others)
    return count


def _write_lines(path: Path, examples: list[Row], others: IO[str]) -> None:
    with path.open("w") as file:
        file.writelines(map(_line, examples))
        shutil.copyfileobj(others, file)


def _write_table(path: Path, examples: list[Row], others: IO[str]) -> None:
    names = dict.fromkeys(name for row in examples for name in row)
    as_json = set() if all(map(_is_plain, examples)) else _lists(examples)
    typed = [name for name in names if name not in as_json]
    kinds = {name: pa.array([row.get(name) for row in examples]).type for name in typed}
    schema = pa.schema({name: kinds.get(name, pa.list_(pa.json_())) for name in names})
    as_text = pa.schema({name: kinds.get(name, pa.list_(pa.string())) for name in names})
    rows = chain(examples, map(json.loads, others))
    with pq.ParquetWriter(path, schema) as file:
        while batch := [_encoded(row, as_json) for row in islice(rows, ROW_GROUP)]:
            file.write(pa.Table.from_pylist(batch, as_text).cast(schema))


def _is_plain(row: Row) -> bool:
    """Other messages, and tools, are stored as JSON: a struct would give each the keys of all."""
    return all(each.keys() == PLAIN_MESSAGE for name in _lists([row]) for each in row[name])


def _lists(rows: list[Row]) -> set[str]:
    return {name for row in rows for name, value in row.items() if isinstance(value, list)}


def _encoded(row: Row, as_json: set[str]) -> Row:
    return row | {name: list(map(json.dumps, row[name])) for name in as_json & row.keys()}


def _inside(value: object) -> Iterator[tuple[str | None, object]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from ((None, each) for each in value)


def _line(row: Row) -> str:
    return f"{json.dumps(row)}\n"
