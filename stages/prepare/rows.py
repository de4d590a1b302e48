"""What every file format yields: rows of plain data, and where each was found."""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from rlvr.stages.errors import UserError

MAX_ROW_SIZE = 64 * 2**20
"""Characters, or bytes of a binary row. Code problems carry their tests, so it is generous."""

Warn = Callable[[str], None]


class Row(NamedTuple):
    where: str
    """Such as `train.csv line 12` or `train.parquet row 12`, counted from 1."""
    cells: dict[str, Any]


class WrittenNumber(float):
    """A JSON number that remembers its spelling, which `0.10` and `4.5e33` would lose."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number


def too_large(where: str) -> UserError:
    return UserError(
        f"{where}: the row is larger than the limit of {MAX_ROW_SIZE // 2**20} MiB. "
        "Remove it, or look for a quote that is never closed."
    )


def plain(value: Any) -> Any:
    """`value` as JSON data. What has no such form (NaN, bytes, an image) becomes None."""
    match value:
        case str() | int() | None:
            return value
        case float():
            return float(value) if math.isfinite(value) else None
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case decimal.Decimal() | datetime.date() | datetime.time() | uuid.UUID():
            return str(value)
    return None
