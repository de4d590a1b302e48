"""Copying between a journal and artifacts/, which DVC versions but deletes before each rerun."""

import contextlib
from collections import Counter
from pathlib import Path

from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import copy, read_json, replacing, write_json, write_text
from rlvr.stages.artifacts.checkpoints import MANIFEST, OPTIMISER, POLICY, checkpoint_fault
from rlvr.stages.artifacts.curves import curves_csv
from rlvr.stages.artifacts.fingerprint import file_checksum, file_digest
from rlvr.stages.artifacts.journal import TABLES, BusyError, Journal
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.tables import read_table
from rlvr.stages.verify.verdict import met_a_limit

NUMBERED = {name: name for name in (*TABLES, "summaries")} | {"evaluations": "evaluation/during"}
"""The journal's folders of per-iteration files, and their places under artifacts/."""


def publish(journal: Journal, last: int, artifacts: Path, with_checkpoint: bool) -> None:
    if limited := _check_tables(journal, last):
        write_json(journal.record, read_json(journal.record) | {"decided_by_limits": limited})
        say(
            f"a time or memory limit decided {sum(limited.values())} verdicts, which another "
            "machine or limit may change; run.json has their iterations"
        )
    for name, place in NUMBERED.items():
        with replacing(artifacts / place) as folder:
            folder.mkdir()
            for entry in _numbered(journal.folder / name, last):
                copy(entry, folder / entry.name)
            if not any(folder.iterdir()):
                (folder / ".keep").touch()  # DVC warns of an empty folder at every later stage
    write_text(artifacts / "curves.csv", curves_csv(journal.summaries(last)))
    checkpoint, adopted = journal.checkpoint(last), journal.adopted_policy(last)
    is_adopted = adopted.exists() and not with_checkpoint
    copy(adopted if is_adopted else checkpoint / POLICY, artifacts / "policy")
    with replacing(artifacts / "checkpoint") as folder:
        copy(journal.record, folder / journal.record.name)
        for name in (MANIFEST, OPTIMISER) if with_checkpoint else ():
            copy(checkpoint / name, folder / name)


def _check_tables(journal: Journal, last: int) -> dict[str, int]:
    """Damage is an error. Returns, by iteration, how many verdicts a limit decided."""
    limited: Counter[str] = Counter()
    for files in map(journal.files, range(1, last + 1)):
        read_table(files.table("advantages"))
        for rollouts, path in zip(files.draws("rollouts"), files.draws("rewards"), strict=True):
            rewards, header = read_table(path)
            if header.get("rollouts") != file_checksum(rollouts):  # which is the quicker check
                read_table(rollouts)
            limited[str(files.iteration)] += sum(map(met_a_limit, rewards["status"].to_pylist()))
    return +limited


def adopt_published(artifacts: Path, journals: Path) -> str | None:
    """Take a run pulled from elsewhere into its journal, if that lacks it; say what happened."""
    published = artifacts / "checkpoint"
    if not (published / "run.json").exists():
        return None
    journal = Journal(journals / read_json(published / "run.json")["key"])
    last = len(list((artifacts / "summaries").glob("*.json")))
    reached = max(journal.checkpoints(), default=0)
    if journal.dropped_marker.exists() or reached >= last or _superseded(journal, artifacts, last):
        return None
    if journal.record.exists() and not (published / MANIFEST).exists():
        return None
    with contextlib.suppress(BusyError), journal.locked():
        for iteration in range(1, last + 1):
            if not _same_rollouts(journal.folder, artifacts, iteration):
                journal.set_aside_sequel(iteration)
                break
        for name, place in NUMBERED.items():
            for entry in _numbered(artifacts / place, last):
                copy(entry, journal.folder / name / entry.name)
        copy(published / "run.json", journal.record)
        if not (published / MANIFEST).exists():
            if (artifacts / "policy").exists():
                copy(artifacts / "policy", journal.adopted_policy(last))
            return f"adopted the samples of run {journal.key}; continuing it will replay them"
        return _adopt_checkpoint(artifacts, journal, last)
    return None


def _adopt_checkpoint(artifacts: Path, journal: Journal, last: int) -> str:
    parts = {
        POLICY: artifacts / "policy",
        OPTIMISER: artifacts / "checkpoint" / OPTIMISER,
        MANIFEST: artifacts / "checkpoint" / MANIFEST,
    }
    with replacing(journal.checkpoint(last)) as folder:
        for name, source in parts.items():
            if source.exists():
                copy(source, folder / name)
    if fault := checkpoint_fault(journal.checkpoint(last)):
        return f"warning: The published checkpoint {fault}; continuing it will replay its samples."
    return f"adopted run {journal.key} at iteration {last} from artifacts/"


def _superseded(journal: Journal, artifacts: Path, last: int) -> bool:
    """Whether what is published is a run that was set aside here, for the journal's."""
    return any(_same_rollouts(each.folder, artifacts, last) for each in journal.superseded())


def _same_rollouts(one: Path, other: Path, iteration: int) -> bool:
    first, second = (IterationFiles(each, iteration).draws("rollouts") for each in (one, other))
    return list(map(file_digest, first)) == list(map(file_digest, second))


def _numbered(folder: Path, last: int) -> list[Path]:
    return [entry for entry in folder.glob("[0-9]*") if int(entry.name.partition(".")[0]) <= last]
