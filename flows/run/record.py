"""run.json: what a run is, and what it was made with.

key, identity, lineage      its folder's name, and two of the names in identity.py
experiment                  the settings and inputs of training, by dotted name
                            with train.changes, also each change and the inputs after it
model                       its name for people; `experiment` has its commit or digest
software, limits, machine   as they were when it last trained
changes                     the iteration from which one of those differs, with both values
accepted                    a digest of the software that --go-on was last given for
decided_by_limits           by iteration, how many verdicts a time or memory limit decided
began_as                    for a branch of a run of format 1, that run's key
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from rlvr.flows.run.software import software_changes
from rlvr.stages.artifacts.atomic import DamagedError, copy, read_json, write_json
from rlvr.stages.artifacts.journal import Journal, journals
from rlvr.stages.errors import UserError
from rlvr.stages.params.changes import CHANGES, DATA
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.dotted import flatten, is_within, nest
from rlvr.stages.params.identity import ENVIRONMENT, Identity, Inputs, environment_files, settings
from rlvr.stages.params.load import parse_params
from rlvr.stages.params.section import LIMIT, MACHINE
from rlvr.stages.params.settings import Params

Record = dict[str, Any]
TRIAL = "RLVR_COMPARISON"
"""Set for the stages of a comparison: the variant and seed that they belong to."""
MIXED = (
    "a comparison never mixes software, and {changed} changed since some of its runs were trained. "
    "Go back to that version, or train those again with `rlvr compare --restart`"
)
SECTIONS = {"seed", "algorithm", "model", "rollout", "verify", "advantage", "update"}
UNLISTED = ("model.name", "model.revision", "rollout.engine", "verify.sandbox.launcher")
INPUTS = ("model", "data.train", "reward files", "advantage file")
LATER_INPUTS = (*INPUTS[1:], ENVIRONMENT)


def describe(journal: Journal, identity: Identity, earlier: Record) -> Record:
    """The record with the run's present description. Limits stay those that it began under."""
    params, inputs = identity.params, identity.inputs
    written = flatten(params.model_dump(mode="json", include=SECTIONS))
    before = earlier.get("experiment", {})
    began = {key: before[key] for key in limits(params) if key in before}
    experiment = {k: v for k, v in (written | began).items() if v != {} and k not in UNLISTED}
    if any(phase.update.schedule != "constant" for phase in params.phases().values()):
        experiment["train.iterations"] = params.train.iterations
    if params.train.changes:
        experiment[CHANGES] = list(_changes(identity))
    names = (inputs.model, identity.problems, inputs.rewards, inputs.formula)
    experiment |= dict(zip(INPUTS, names, strict=True)) | environment_files(inputs)
    # Only under DVC are the problems sure to be those of the present data and settings.
    lineage = earlier.get("lineage") if "DVC_STAGE" not in os.environ else None
    named = {"key": journal.key, "identity": identity.key, "lineage": lineage or identity.lineage}
    return earlier | named | {"experiment": experiment, "model": params.model.label}


def _changes(identity: Identity) -> Iterator[Record]:
    """A source is given by its files' names, without any folder of this machine."""
    params = identity.params
    later = zip(params.train.changes, identity.later_problems, identity.inputs.later, strict=True)
    for change, problems, files in later:
        values = {key: value for key, value in change.set.items() if not is_within(key, DATA)}
        if change.has_data:
            sources = as_sources(params.at(change.after + 1).data.train)
            values[DATA] = "+".join(PurePath(each.path).name or "." for each in sources)
        inputs = dict(zip(LATER_INPUTS, (problems, *files), strict=False))
        yield {"after": change.after, "set": values, "inputs": inputs}


def identity_in(record: Record) -> Identity:
    experiment = dict(record["experiment"])
    model, problems, rewards, formula = map(experiment.pop, INPUTS)
    environment = experiment.pop(ENVIRONMENT, "")
    changes = [dict(change) for change in experiment.pop(CHANGES, ())]
    stored = [change.pop("inputs") for change in changes]
    later = [[each[name] for name in LATER_INPUTS if name in each] for each in stored]
    params = parse_params(
        nest(experiment | {CHANGES: changes}), f"The record of run {record['key']}"
    )
    inputs = Inputs(model, "", rewards, formula, tuple(tuple(e[1:]) for e in later), environment)
    return Identity(params, inputs, problems, tuple(each[0] for each in later))


def as_of(record: Record, iteration: int) -> Record:
    """What a branch takes over: the conditions under which the run trained up to there."""
    parts = ("experiment", "software", "limits", "machine", "began_as")
    earlier = {part: record[part] for part in parts if part in record}
    if record["key"] != record.get("identity"):
        earlier["began_as"] = record["key"]
    for change in reversed(record.get("changes", [])):
        if change["iteration"] <= iteration:
            earlier["changes"] = [change, *earlier.get("changes", [])]
            continue
        for part in change.keys() & earlier.keys():
            earlier[part] = earlier[part] | {key: both[0] for key, both in change[part].items()}
    return earlier


def is_as_written(record: Record, params: Params) -> bool:
    """Whether even its limits and its settings without effect are these."""
    written = flatten(params.model_dump(mode="json"))
    return all(written.get(k, v) == v for k, v in record["experiment"].items() if k not in INPUTS)


def read_records(folder: Path) -> Iterator[tuple[Journal, Record]]:
    """Of the journals that are neither superseded nor damaged, the most recently used first."""
    for journal in journals(folder):
        with suppress(DamagedError):
            if (record := read_json(journal.record)).get("key") == journal.key:
                yield journal, record


def own_record(state: Path) -> Path:
    """A copy of that of the run that the workspace itself last trained, not a DVC experiment."""
    return state / "own-run.json"


def former_record(state: Path) -> Path:
    """Likewise of the run before it, which an edit may have left behind."""
    return state / "former-run.json"


def make_own(state: Path, folder: Path, record: Path) -> None:
    key = read_json(record)["key"]
    if former := [each for each in own_runs(state, folder) if each["key"] != key]:
        write_json(former_record(state), former[0])
    copy(record, own_record(state))


def own_key(state: Path) -> str | None:
    with suppress(UserError):
        return str(read_json(own_record(state))["key"])
    return None


def own_runs(state: Path, folder: Path) -> list[Record]:
    """That run. If an older release trained it, all that it may be: those that are no trial."""
    with suppress(UserError):
        return [read_json(own_record(state))]
    trials = {read_json(path)["key"] for path in state.glob("trials/[!.]*/run.json")}
    return [record for journal, record in read_records(folder) if journal.key not in trials]


def limits(params: Params) -> dict[str, Any]:
    return settings(params, LIMIT, MACHINE)


def note_conditions(journal: Journal, iteration: int, present: Record) -> Record:
    """Record that the run trains so from `iteration` on. Returns what changed, by part."""
    record, changes = read_json(journal.record), {}
    for part, now in present.items():
        before = now | record.get(part, record["experiment"])  # where format 1 has its limits
        changes[part] = {key: [before[key], now[key]] for key in now if before[key] != now[key]}
    changes["software"] = software_changes(record["software"], present["software"])
    if changes := {part: changed for part, changed in changes.items() if changed}:
        record["changes"] = [*record.get("changes", []), {"iteration": iteration, **changes}]
    write_json(journal.record, record | present)
    return changes


def other_software(record: Record, software: Mapping[str, Any]) -> dict[str, Any]:
    """The parts in which some of the run was made with another version than this one."""
    earlier = [change.get("software", {}) for change in record.get("changes", [])]
    parts = {name: both for change in earlier for name, both in change.items()}
    return parts | software_changes(record["software"], software)
