"""Taking a published run into its journal: it was pulled from elsewhere, or is to be deleted."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from rlvr.flows.run.publish import NUMBERED, PUBLISHED, SNAPSHOTS, snapshot_digest
from rlvr.stages.artifacts.atomic import copy, read_json, replacing, write_json
from rlvr.stages.artifacts.checkpoints import (
    MANIFEST,
    OPTIMISER,
    POLICY,
    begin_checkpoint,
    checkpoint_fault,
)
from rlvr.stages.artifacts.journal import BusyError, Journal, numbered


def adopt_published(artifacts: Path, journals: Path) -> str | None:
    """If the journal lacks it. Says what happened."""
    published = artifacts / "checkpoint"
    if not (published / "run.json").exists():
        return None
    record = read_json(published / "run.json")
    journal, last = Journal(journals / record["key"]), Journal(artifacts).reached()
    reached = max(journal.checkpoints(), default=0)
    if journal.dropped_marker.exists() or reached >= last or _superseded(journal, artifacts, last):
        return None
    if journal.reached() >= last and not (published / MANIFEST).exists():
        return None
    with contextlib.suppress(BusyError), journal.locked():
        _adopt_tables(artifacts, journal, last)
        for name, content in record.pop(SNAPSHOTS, {}).items():
            if snapshot_digest(snapshot := artifacts / "snapshots" / name) == content:
                _adopt_policy(snapshot, journal.snapshot, int(name))
        if best := record.pop(PUBLISHED, None):
            _adopt_policy(artifacts / "policy", journal.best, best["iteration"])
        write_json(journal.record, record)
        if (published / MANIFEST).exists():
            return _adopt_checkpoint(artifacts, journal, last)
        if not best:
            _adopt_policy(artifacts / "policy", journal.snapshot, last)
        return f"adopted the samples of run {journal.key}; continuing it will replay them"
    return None


def _adopt_tables(artifacts: Path, journal: Journal, last: int) -> None:
    for iteration in range(1, last + 1):
        if not journal.has_same_rollouts(Journal(artifacts), iteration):
            journal.set_aside_sequel(iteration)
            break
    for name, place in NUMBERED.items():
        for entry in numbered(artifacts / place, last):
            copy(entry, journal.folder / name / entry.name)


def _adopt_policy(source: Path, place: Callable[[int], Path], iteration: int) -> None:
    def save(folder: Path) -> None:
        copy(source, folder / POLICY)
        if (folder / POLICY / OPTIMISER).exists():
            (folder / POLICY / OPTIMISER).rename(folder / OPTIMISER)

    if source.exists() and not place(iteration).exists():
        begin_checkpoint(place(iteration), iteration, save)()


def _adopt_checkpoint(artifacts: Path, journal: Journal, last: int) -> str:
    parts = {name: artifacts / "checkpoint" / name for name in (POLICY, OPTIMISER, MANIFEST)}
    if not parts[POLICY].exists():  # it is there when an earlier policy is the published one
        parts[POLICY] = artifacts / "policy"
    with replacing(journal.checkpoint(last)) as folder:
        for name, source in parts.items():
            if source.exists():
                copy(source, folder / name)
    if fault := checkpoint_fault(journal.checkpoint(last)):
        return f"warning: The published checkpoint {fault}; continuing it will replay its samples."
    return f"adopted run {journal.key} at iteration {last} from artifacts/"


def _superseded(journal: Journal, artifacts: Path, last: int) -> bool:
    """Whether what is published is a run that was set aside here, for the journal's."""
    return any(each.has_same_rollouts(Journal(artifacts), last) for each in journal.superseded())
