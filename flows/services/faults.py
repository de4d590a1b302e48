"""One line for a fault of the file system, whichever library met it and however it was wrapped."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile

from rlvr.stages.artifacts.atomic import FULL_DISK_REMEDY
from rlvr.stages.artifacts.folders import moved_root, pinned_roots
from rlvr.stages.errors import UserError

LOCKED = "Change its permissions, or work in a folder that you may write to."
REMEDIES = {
    errno.ENOSPC: FULL_DISK_REMEDY,
    errno.EDQUOT: FULL_DISK_REMEDY,
    errno.EACCES: LOCKED,
    errno.EROFS: LOCKED,
}


def explain(error: Exception) -> str | None:
    """The message for the user; None if this looks like a bug, which deserves its traceback."""
    if moved := moved_root():
        return moved
    for each in _chain(error):
        if isinstance(each, UserError):
            return str(each)
        if isinstance(each, OSError) and each.errno in REMEDIES:
            return _message(each, each.filename or "A file could not be written")
    # SQLite and the servers on it report such faults in words of their own.
    return next(filter(None, map(writing_fault, pinned_roots())), None)


def writing_fault(folder: Path) -> str | None:
    """What keeps a megabyte from being written there, if anything does."""
    try:
        with TemporaryFile(dir=folder) as probe:
            probe.write(bytes(2**20))
    except OSError as error:
        return _message(error, folder)
    return None


def _message(error: OSError, path: object) -> str:
    cause = os.strerror(error.errno) if error.errno else str(error)
    return f"{path}: {cause}. {REMEDIES.get(error.errno or 0, '')}".strip()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
