"""Deciding where training starts, and saying why."""

import os
import shutil
from collections.abc import Mapping
from itertools import count
from typing import Any, Literal

from rlvr.flows.run.context import Run
from rlvr.flows.run.publish import adopt_published
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import DamagedError, copy, read_json, write_json
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.journal import Journal, journals
from rlvr.stages.artifacts.tables import is_current, read_header
from rlvr.stages.errors import UserError

SoftwareChange = Literal["ask", "go-on", "restart"]


def resume(run: Run, on_software_change: SoftwareChange) -> int:
    """Ready the journal and the worker; return how many iterations need no more work."""
    if message := adopt_published(run.workspace.artifacts, run.workspace.journals):
        say(message)
    reason = open_journal(run, on_software_change)
    journal, last = run.journal, run.params.train.iterations
    complete = journal.complete_iterations(last)
    done = journal.last_whole_checkpoint(complete, warn)
    if reason:
        say(f"starting afresh, because {reason}")
    elif done == last:
        say(f"resuming at {last}, the end: run {journal.key} is finished, and is published again")
        return done
    else:
        replayed = f"; iterations up to {complete} replay from stored samples" * (complete > done)
        say(f"resuming at {done + 1}{replayed}")
    worker = run.load(done)
    _check_disk(run, worker.checkpoint_bytes())
    _record_machine(journal, worker.machine())
    return done


def open_journal(run: Run, on_software_change: SoftwareChange = "ask") -> str | None:
    """Make sure that the journal exists and suits this software. If it is new, say why."""
    journal, software = run.journal, run.workspace.stamps["train"]["software"]
    reason = None
    if not journal.record.exists():
        reason = _why_new(run)
    elif on_software_change == "restart":
        reason = "--restart was given"
    elif on_software_change == "ask":
        recorded = read_json(journal.record)["software"]
        # Which engine samples is the machine's business; only another version of vLLM counts.
        changed = _differences(_with_vllm_of(software, recorded), _with_vllm_of(recorded, software))
        if changed:
            _refuse_if_unfinished(run, changed)
            reason = f"{changed} changed"
    if reason and journal.record.exists():
        _set_aside(journal)
    earlier = {} if reason else read_json(journal.record)
    record = {"key": journal.key, "experiment": run.workspace.experiment(), "software": software}
    write_json(journal.record, earlier | record)
    journal.dropped_marker.unlink(missing_ok=True)
    _adopt_pilot(run)
    return reason


def _why_new(run: Run) -> str:
    if run.journal.dropped_marker.exists():
        return "this run's journal was dropped by `rlvr clean`"
    for other in journals(run.workspace.journals):
        try:
            changed = _differences(
                read_json(other.record)["experiment"], run.workspace.experiment()
            )
        except DamagedError:
            continue
        if changed:
            return f"{changed} changed"
    return "this workspace has no earlier run"


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    return ", ".join(sorted(key for key in {*before, *now} if before.get(key) != now.get(key)))


def _with_vllm_of(other: Mapping[str, Any], software: Mapping[str, Any]) -> dict[str, Any]:
    return {"vllm": other.get("vllm"), **software}


def _refuse_if_unfinished(run: Run, changed: str) -> None:
    if os.environ.get("RLVR_COMPARISON"):
        return  # all runs of a comparison must come from one software, so this one begins again
    has_work = run.journal.files(1).summary.exists()
    if has_work and max(run.journal.checkpoints(), default=0) < run.params.train.iterations:
        raise UserError(
            f"Run {run.journal.key} is unfinished, and {changed} changed since it began. "
            "Continue it with `rlvr train --go-on`, or begin again with `rlvr train --restart`."
        )


def _set_aside(journal: Journal) -> None:
    """Keep the superseded work until `rlvr clean`."""
    names = (journal.folder.with_name(f"{journal.key}-superseded-{n}") for n in count(1))
    journal.folder.rename(next(name for name in names if not name.exists()))


def _adopt_pilot(run: Run) -> None:
    """Take the pilot's files as the first draw, if these settings and this software made them."""
    workspace, first = run.workspace, run.journal.files(1)

    def adopt(table: str, stage: str, fingerprint: str) -> None:
        source, target = workspace.pilot.table(table), first.table(table)
        usable = not target.exists() and is_current(source, fingerprint)
        if usable and read_header(source)["software"] == workspace.software_digest(stage):
            copy(source, target)

    adopt("rollouts", "rollout", workspace.rollouts_fingerprint(1, 0))
    if first.table("rollouts").exists():
        rollouts = file_digest(first.table("rollouts"))
        adopt("rewards", "verify", workspace.rewards_fingerprint(rollouts))


def _check_disk(run: Run, size: int) -> None:
    """A new checkpoint is whole before an old one goes; at the end, one is published."""
    train, folder = run.params.train, run.journal.folder
    most = min(train.keep_checkpoints + 1, -(-train.iterations // train.checkpoint_every))
    needs = {folder: max(1, most - len(run.journal.checkpoints())) * size}
    # The published copy, and DVC's copy of that.
    published = 2 * (size if train.publish_checkpoint else size // 3)
    same_disk = folder.stat().st_dev == run.workspace.root.stat().st_dev
    place = folder if same_disk else run.workspace.root
    needs[place] = needs.get(place, 0) + published
    for place, needed in needs.items():
        if (free := shutil.disk_usage(place).free) < needed:
            raise UserError(
                f"{place} has {free / 1e9:.2f} GB free, and this run needs {needed / 1e9:.2f} GB: "
                f"a checkpoint takes {size / 1e9:.2f} GB. Free some space (`rlvr clean`, "
                "`dvc gc`), move train.journal, or lower train.keep_checkpoints."
            )


def _record_machine(journal: Journal, machine: Mapping[str, Any]) -> None:
    record = read_json(journal.record)
    if changed := _differences(record.get("machine", machine), machine):
        warn(f"{changed} changed since this run began, so its last bits may differ from here on.")
    write_json(journal.record, record | {"machine": machine})
