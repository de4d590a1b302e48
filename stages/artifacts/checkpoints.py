"""A checkpoint is a folder: the policy, the optimizer state, and a manifest of both."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from rlvr.stages.artifacts.atomic import DamagedError, flush, read_json, replacing, write_json
from rlvr.stages.artifacts.fingerprint import file_checksum

POLICY = "policy"
OPTIMISER = "optimiser"
MANIFEST = "manifest.json"


def begin_checkpoint(
    folder: Path, iteration: int, save: Callable[[Path], None]
) -> Callable[[], None]:
    """Save under a temporary name. The function returned seals the files and renames them.

    Sealing mostly waits for the disk and needs no model, so training can go on beside it.
    """
    with ExitStack() as stack:
        partial = stack.enter_context(replacing(folder))
        partial.mkdir()
        save(partial)
        renaming = stack.pop_all()

    def seal() -> None:
        with renaming:
            write_json(partial / MANIFEST, {"iteration": iteration, "files": _checksums(partial)})

    return seal


def checkpoint_fault(folder: Path) -> str | None:
    """What is wrong with the checkpoint, or None if every byte is as it was written."""
    if not (folder / MANIFEST).exists():
        return f"lacks {MANIFEST}"
    try:
        files = read_json(folder / MANIFEST)["files"]
    except (DamagedError, KeyError):
        return f"has a damaged {MANIFEST}"
    for name, checksum in files.items():
        if not (folder / name).exists():
            return f"lacks {name}"
        if file_checksum(folder / name) != checksum:
            return f"has a damaged {name}"
    return None


def _checksums(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    names = [file.relative_to(folder).as_posix() for file in files]
    with ThreadPoolExecutor() as pool:  # the disk works while the processor adds up
        flushing = pool.map(flush, files)
        checksums = dict(zip(names, pool.map(file_checksum, files), strict=True))
        list(flushing)
    return checksums
