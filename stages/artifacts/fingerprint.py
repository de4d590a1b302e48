"""Digests of settings and files, and seeds derived from names."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """Sixteen hex digits that identify plain JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed. Hashing keeps streams apart that `seed + i` would make overlap."""
    return int(digest(parts), 16) >> 1
