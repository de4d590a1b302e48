"""Parquet, Arrow, saved folders and hub data sets, through the `datasets` library."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Row, too_large
from rlvr.stages.prepare.sources import HUB, local_path

BATCH = 256


def parquet_rows(path: Path, name: str) -> Iterator[Row]:
    # The shared cache knows a local file by its name and date, and keeps a copy of each for ever.
    with TemporaryDirectory() as cache:
        with _reading(name):
            dataset = datasets.Dataset.from_parquet(
                glob.escape(str(path.absolute())), cache_dir=cache
            )
        yield from _rows(dataset, name)


def arrow_rows(path: Path, name: str) -> Iterator[Row]:
    with _reading(name), path.open("rb") as file:
        if file.read(6) == b"ARROW1":  # `datasets` maps only Arrow's stream format.
            dataset = datasets.Dataset(pa.ipc.open_file(str(path)).read_all(), fingerprint="unused")
        else:
            dataset = datasets.Dataset.from_file(str(path))
    return _rows(dataset, name)


def saved_rows(path: Path, name: str, split: str | None, usual: Sequence[str]) -> Iterator[Row]:
    with _reading(name):
        saved = datasets.load_from_disk(str(path))
    return _split_rows(saved, name, split, usual) if isinstance(saved, dict) else _rows(saved, name)


def hub_rows(source: SourceParams, root: Path, name: str, usual: Sequence[str]) -> Iterator[Row]:
    folder = local_path(source, root)
    with TemporaryDirectory() as cache:
        with _reading(name):
            splits = datasets.load_dataset(
                str(folder.absolute()) if folder.is_dir() else source.path.removeprefix(HUB),
                source.config,
                revision=source.revision,
                cache_dir=cache if folder.is_dir() else None,
            )
        yield from _split_rows(splits, name, source.split, usual)


def _split_rows(
    splits: dict[str, Any], name: str, split: str | None, usual: Sequence[str]
) -> Iterator[Row]:
    choices = [split] if split else list(splits) if len(splits) == 1 else usual
    for choice in choices:
        if choice in splits:
            return _rows(splits[choice], f"{name} ({choice})")
    raise UserError(f"{name} has the splits {', '.join(splits)}. Set `split` to one of them.")


def _rows(dataset: Any, name: str) -> Iterator[Row]:
    table = dataset.data.table
    single_floats = [field.name for field in table.schema if field.type == pa.float32()]
    for start in range(0, len(dataset), BATCH):
        _check_sizes(table.slice(start, BATCH), name, start)
        with _reading(name):
            batch = dataset[start : start + BATCH]
        for column in single_floats:  # Widened, 0.1 would read 0.10000000149011612.
            batch[column] = [value and float(str(np.float32(value))) for value in batch[column]]
        for number, values in enumerate(zip(*batch.values(), strict=True), start + 1):
            yield Row(f"{name} row {number}", dict(zip(batch, values, strict=True)))


def _check_sizes(batch: pa.Table, name: str, start: int) -> None:
    if batch.nbytes > MAX_ROW_SIZE:
        for index in range(len(batch)):
            if batch.slice(index, 1).nbytes > MAX_ROW_SIZE:
                raise too_large(f"{name} row {start + index + 1}")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # `datasets` passes on whatever its readers and the hub raise.
        cause = " ".join(str(error.__cause__ or error).split()[:60]) or type(error).__name__
        remedy = (
            "Check its name, its `config` and the connection"
            if name.startswith(HUB)
            else "Check that it is whole, and of the format that its name says"
        )
        raise UserError(f"{name} cannot be read ({cause}). {remedy}.") from error
