"""Parquet files that carry their format version and the fingerprint of what made them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlvr.stages.artifacts.atomic import FORMAT, DamagedError, check_format, missing, replacing

HEADER_KEY = b"rlvr"
Header = dict[str, Any]


def write_table(
    path: Path, table: pa.Table, fingerprint: str, options: Mapping[str, Any] = {}, /, **facts: Any
) -> None:
    """Store `table`, with `facts` (plain JSON data) beside the fingerprint in its header."""
    header = json.dumps({"format": FORMAT, "fingerprint": fingerprint, **facts}, sort_keys=True)
    with replacing(path) as partial:
        labelled = table.replace_schema_metadata({HEADER_KEY: header})
        pq.write_table(
            labelled, partial, **{"compression": "zstd", **options}, write_page_checksum=True
        )


def read_table(path: Path, columns: list[str] | None = None) -> tuple[pa.Table, Header]:
    """Those of `columns` that the file has. Every page that is read is checked for damage."""
    header = read_header(path)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(columns, use_threads=False), header
    except (OSError, pa.ArrowException) as error:
        raise DamagedError(path, error) from error


def read_header(path: Path) -> Header:
    if not path.exists():
        raise missing(path)
    try:
        header: Header = json.loads(pq.read_schema(path).metadata[HEADER_KEY])
        version = int(header["format"])
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise DamagedError(path, error) from error
    check_format(path, version)
    return header


def outline(path: Path) -> tuple[list[str], int]:
    """Its columns' names and how many rows it has, with no page read."""
    read_header(path)  # refuses a file that is missing or damaged
    with pq.ParquetFile(path) as file:
        return file.schema_arrow.names, file.metadata.num_rows


def is_current(path: Path, fingerprint: str) -> bool:
    """Whether the file exists and was made from what `fingerprint` describes."""
    return path.exists() and read_header(path)["fingerprint"] == fingerprint
