"""Starting a branch's journal from a stored run that agrees with it up to an iteration."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rlvr.flows.run import record
from rlvr.flows.run.record import Record, identity_in, read_records
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import link, replacing, write_json
from rlvr.stages.artifacts.journal import NUMBERED, Journal, numbered
from rlvr.stages.artifacts.tables import is_current
from rlvr.stages.params.changes import CHANGES


class Trunk(NamedTuple):
    journal: Journal
    record: Record
    shared: int
    """How many of its trained iterations are ours too."""

    @property
    def checkpoint(self) -> int:
        return max((n for n in self.journal.resumable() if n <= self.shared), default=0)


def relatives(spec: Spec) -> Iterator[Trunk]:
    """The stored runs that have trained an iteration of this one, the most recently used first."""
    for journal, stored in read_records(spec.journals):
        if shared := spec.identity_for(stored).shared_with(identity_in(stored), journal.reached()):
            yield Trunk(journal, stored, shared)


def nearest(spec: Spec, trunks: list[Trunk]) -> Trunk | None:
    """The one that saves most work.

    A GPU makes a run differently each time. So the samples are those of the workspace's own run,
    if none has more, and a checkpoint is taken only from a run with the same samples.
    """
    if not trunks:
        return None
    own = record.own_key(spec.state)
    first = max(trunks, key=lambda each: (each.shared, each.journal.key == own))
    alike = (
        each
        for each in (first, *trunks)
        if each.shared == first.shared
        and each.journal.has_same_rollouts(first.journal, each.shared)
    )
    return max(alike, key=lambda each: each.checkpoint)


def inherit(spec: Spec, journal: Journal, same_software: bool) -> bool:
    """Make the journal, if it has a trunk. Files are linked: either can be dropped on its own."""

    def suits(trunk: Trunk) -> bool:
        is_kin = spec.params.train.changes or CHANGES in trunk.record["experiment"]
        made_by = record.as_of(trunk.record, trunk.shared)
        return bool(is_kin) and not (
            same_software and record.other_software(made_by, spec.software)
        )

    trunk = nearest(spec, list(filter(suits, relatives(spec))))
    if not trunk or not (shared := trunk.journal.complete_iterations(trunk.shared)):
        return False
    with replacing(journal.folder) as folder:
        for name in NUMBERED:
            for entry in numbered(trunk.journal.folder / name, shared):
                with suppress(FileNotFoundError):  # a run in training prunes its checkpoints
                    link(entry, folder / name / entry.name)
        _take_next_samples(spec, trunk.journal, Journal(folder), shared + 1)
        earlier = record.as_of(trunk.record, shared)
        write_json(Journal(folder).record, record.describe(journal, spec.identity, earlier))
    say(f"run {journal.key} shares its first {shared} iterations with run {trunk.journal.key}")
    return True


def _take_next_samples(spec: Spec, trunk: Journal, branch: Journal, iteration: int) -> None:
    """The last shared policy drew them, so they are ours too unless the sampling changes."""
    drawn = trunk.files(iteration).table("rollouts")
    if is_current(drawn, spec.identity.rollouts(iteration, 0)):
        link(drawn, branch.files(iteration).table("rollouts"))
