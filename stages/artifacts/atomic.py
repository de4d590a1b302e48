"""Writes that leave the old content or the new, never a part, whenever the process dies."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.folders import make_folder
from rlvr.stages.errors import UserError

FORMAT = 2
"""The version of everything stored. A new one only adds columns, keys and files."""
FULL_DISK_REMEDY = (
    "Free some space and run the same command again; everything written before is whole."
)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or a folder, which becomes `path` on success."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.partial")
    remove(partial)
    try:
        yield partial
        for written in [*partial.rglob("*"), partial]:
            flush(written)
        if partial.is_dir():
            remove(path)
        partial.replace(path)
        flush(path.parent)
    except Exception as error:
        if _disk_is_full(error):
            raise UserError(
                f"The disk is full: {path} could not be written. {FULL_DISK_REMEDY}"
            ) from error
        raise
    finally:
        remove(partial)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy(source: Path, target: Path) -> None:
    """Copy a file or a folder. Never a link: DVC may hard-link its outputs to its cache."""
    with replacing(target) as partial:
        if source.is_dir():
            partial.mkdir()
            for file in sorted(source.rglob("*")):
                inside = partial / file.relative_to(source)
                inside.mkdir() if file.is_dir() else shutil.copyfile(file, inside)
        else:
            shutil.copyfile(source, partial)


def link(source: Path, target: Path) -> None:
    """Give a journal's file or folder a second name. Its files are replaced, never rewritten."""
    with replacing(target) as partial:
        if source.is_dir():
            partial.mkdir()
            for inside in source.iterdir():
                link(inside, partial / inside.name)
        else:
            try:
                partial.hardlink_to(source)
            except OSError:  # some network file systems have no links
                shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Store `content` with the format version."""
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2, sort_keys=True) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored, without the version."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content.pop("format"))
    except FileNotFoundError:
        raise missing(path) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(path, error) from error
    check_format(path, version)
    return content


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this rlvr reads formats up to {FORMAT}. "
            "Upgrade rlvr; the file is untouched."
        )


def missing(path: Path) -> UserError:
    return UserError(f"{path} does not exist. Run the stages before this one: `dvc repro`.")


class DamagedError(UserError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Restore it (`dvc checkout --force`, for a file under "
            "artifacts/), or delete it and run the same command to make it again."
        )
        self.path, self.cause = path, str(cause)

    def __reduce__(self) -> tuple[type["DamagedError"], tuple[Path, str]]:
        return DamagedError, (self.path, self.cause)


def _disk_is_full(error: Exception) -> bool:
    # safetensors and pyarrow pass on the system's words but not always its number.
    codes = (errno.ENOSPC, errno.EDQUOT)
    return any(os.strerror(code) in str(error) for code in codes)
