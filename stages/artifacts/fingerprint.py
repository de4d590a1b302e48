"""Digests of settings and files, and seeds derived from names."""

import hashlib
import json
import zlib
from pathlib import Path


def digest(value: object) -> str:
    """Sixteen hex digits that identify plain JSON data, whatever the order of its keys."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def file_checksum(path: Path) -> str:
    """CRC-32 finds accidents, and keeps up with the disk on files of many gigabytes."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return f"{path.stat().st_size}:{checksum:08x}"


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed. Hashing keeps streams apart that `seed + i` would make overlap."""
    return int(digest(parts), 16) >> 1
