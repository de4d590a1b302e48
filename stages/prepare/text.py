"""The text of a file, gzipped or not, in whatever encoding it was saved."""

import gzip
import zlib
from pathlib import Path

import chardet

from rlvr.stages.errors import UserError
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Warn, too_large

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip",
    b"PAR1": "a parquet file. Give it the suffix .parquet, and do not gzip it",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def read_text(path: Path, name: str, warn: Warn) -> str:
    """Every line ends in `\\n`, and DOS's end-of-file mark is gone."""
    data = _read_bytes(path, name)
    for magic, what in NOT_TEXT.items():
        if data.startswith(magic):
            raise UserError(f"{name} is {what}.")
    # Not charset-normalizer, which reads 7% of short UTF-8 files (one with `√2`) as Windows-1252.
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=ENCODINGS, compat_names=False
    )
    try:
        text = data.decode(found["encoding"] or "utf-8")
        if found["encoding"] == "cp1252" and not data.decode("utf-8", "ignore").isascii():
            data.decode("utf-8")  # Part of it is UTF-8, and would be garbled: raises at the rest.
    except UnicodeDecodeError as error:
        where = _line_after(data[: error.start], name)
        raise UserError(
            f"{where}: the bytes are not {error.encoding}. Save the whole file as UTF-8."
        ) from None
    if found["encoding"] == "cp1252":
        warn(f"{name} was read as Windows-1252. If letters look wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _read_bytes(path: Path, name: str) -> bytes:
    blocks: list[bytes] = []
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            while block := stream.read(MAX_ROW_SIZE):
                # No row ends in such a block, and the rest of that row might not fit in memory.
                if len(block) == MAX_ROW_SIZE and not any(end in block for end in b"\n\r}"):
                    raise too_large(_line_after(b"".join(blocks), name))
                blocks.append(block)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{name} cannot be read ({error}). Copy or download it again.") from error
    return b"".join(blocks)


def _line_after(data: bytes, name: str) -> str:
    number = data.count(b"\n") + 1
    return f"{name} line {number}"
