"""A text file in whatever encoding it was saved, gzipped or not, as a stream of chunks."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rlvr.stages.errors import UserError
from rlvr.stages.prepare.rows import MAX_ROW_SIZE, Warn, too_large

CHUNK = 2**20
BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip",
    b"PAR1": "a parquet file. Give it the suffix .parquet, and do not gzip it",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def text_chunks(path: Path, name: str, warn: Warn) -> Iterator[str]:
    """The file's text with every line ending as `\\n`."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in _decoded(_byte_chunks(path, name), name, warn):
        if translated := newlines.decode(text):
            yield translated
    yield newlines.decode("", final=True)


def lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Lines with their ends. Unlike `str.splitlines`, only `\\n` ends one."""
    number, size = 1, 0
    started: list[str] = []
    for chunk in chunks:
        *ends, rest = chunk.split("\n")
        for end in ends:
            yield "".join([*started, end, "\n"])
            number, size, started = number + 1, 0, []
        started.append(rest)
        size += len(rest)
        if size > MAX_ROW_SIZE:
            raise too_large(f"{name} line {number}")
    yield "".join(started).rstrip("\x1a")  # DOS's end-of-file mark


def _byte_chunks(path: Path, name: str) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            stream = stack.enter_context(gzip.open(file)) if zipped else file
            while chunk := stream.read(CHUNK):
                # A last byte of 0xE9 may be a letter or the start of one: what follows tells.
                yield chunk if chunk[-1] < 0x80 else chunk + stream.read(4)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{name} cannot be read ({error}). Copy or download it again.") from error


def _decoded(chunks: Iterator[bytes], name: str, warn: Warn) -> Iterator[str]:
    """Plain ASCII says nothing about the encoding, so the first other chunk decides it."""
    decoder, encoding, line = None, None, 1
    for index, chunk in enumerate(chunks):
        if index == 0:
            encoding = _declared_encoding(chunk, name)
        if encoding is None and not chunk.isascii():
            encoding = _guessed_encoding(chunk, name, warn)
        if encoding and not decoder:
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(chunk, len(chunk) < CHUNK) if decoder else chunk.decode()
        except UnicodeDecodeError as error:
            line += error.object[: error.start].count(b"\n")
            raise UserError(
                f"{name} line {line}: the bytes are not {encoding}, though the file began as "
                "that. Save the whole file as UTF-8."
            ) from None
        line += text.count("\n")
        yield text


def _declared_encoding(start: bytes, name: str) -> str | None:
    for magic, what in NOT_TEXT.items():
        if start.startswith(magic):
            raise UserError(f"{name} is {what}.")
    for mark, encoding in BOMS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[:400:2].count(0), start[1:400:2].count(0)
    if abs(even - odd) > len(start[:400]) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _guessed_encoding(chunk: bytes, name: str, warn: Warn) -> str:
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
        chunk, len(chunk) < CHUNK
    )
    has_stray_bytes = re.search("[\udc80-\udcff]", text)
    has_utf8 = re.search("[^\x00-\x7f\udc80-\udcff]", text)
    if has_utf8 or not has_stray_bytes:
        return "utf-8"
    warn(f"{name} is not UTF-8 and was read as Windows-1252. If letters look wrong, save as UTF-8.")
    return "cp1252"
