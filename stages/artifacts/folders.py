"""Making folders, but never a workspace anew at the place that it was moved from."""

import os
import shutil
from pathlib import Path

from rlvr.stages.errors import UserError

_pinned: dict[Path, os.stat_result] = {}


def pin_root(root: Path) -> None:
    """From now on, `make_folder` refuses to work under `root` unless it is still this folder."""
    _pinned[root] = root.stat()


def pinned_roots() -> list[Path]:
    return list(_pinned)


def make_folder(folder: Path) -> None:
    """With any missing parents."""
    if message := moved_root():
        raise UserError(message)
    # One level at a time, so that even a move at this very moment cannot bring the root back.
    if folder not in _pinned and not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)


def moved_root() -> str | None:
    """Says so, if a pinned folder has left its place."""
    for root in _moved():
        return (
            f"The workspace {root} was moved or deleted in mid-run. If it was moved, run the "
            "same command in its new place: everything written before is whole."
        )
    return None


def remove_remade_roots() -> None:
    """A library that was saving during the move made the parents again. They hold no file."""
    for root in _moved():
        if all(each.is_dir() and not each.is_symlink() for each in root.rglob("*")):
            shutil.rmtree(root, ignore_errors=True)


def _moved() -> list[Path]:
    return [
        root
        for root, pinned in _pinned.items()
        if not (root.exists() and os.path.samestat(root.stat(), pinned))
    ]
