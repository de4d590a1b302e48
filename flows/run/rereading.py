"""When other software makes other problems of the same data and settings."""

from contextlib import suppress
from pathlib import Path

from rlvr.flows.run.publish import publish
from rlvr.flows.run.record import read_records
from rlvr.flows.run.spec import Spec
from rlvr.stages.artifacts.atomic import read_json, write_json
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.journal import Journal, numbered
from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams
from rlvr.stages.params.identity import stamp
from rlvr.stages.params.load import read_yaml

CAUSE = "although the data and settings are the same: the software or a limit has changed"


def trace_lineage(spec: Spec) -> None:
    """Record what an older release did not, while dvc.lock says what the problems came from."""
    with suppress(UserError, KeyError, ValueError):
        locked = read_yaml(spec.root / "dvc.lock")["stages"]["prepare"]["params"]
        stamped, given = locked["stamps.json"]["prepare"], locked["params.yaml"]
        before = (stamped["data"], DataParams(**given["data"]))
        if before != (spec.inputs.data, spec.params.data):
            return
        reader = (stamped["model"], given["verify.verifier"])
        if reader == (spec.inputs.model, spec.params.verify.verifier) and not _note(spec).exists():
            note_reading(spec)
        if "lineage" not in (record := read_json(spec.journal.record)):
            with spec.journal.locked():
                write_json(spec.journal.record, record | {"lineage": spec.identity.lineage})


def note_reading(spec: Spec) -> str | None:
    """Record each set's fingerprint. Returns a warning if the same input gave another before."""
    given, before = digest(stamp("prepare", spec.params, spec.inputs)), {}
    with suppress(UserError):
        before = read_json(_note(spec))
    files = sorted(spec.problems.glob("*.parquet"))
    sets = {file.stem: read_header(file)["fingerprint"] for file in files}
    write_json(_note(spec), {"given": given, "sets": sets})
    earlier = before["sets"] if before.get("given") == given else {}
    if changed := [name for name in sets if earlier.get(name, sets[name]) != sets[name]]:
        return (
            f"The problems of {', '.join(changed)} now read differently, {CAUSE}. Figures from "
            "before are not comparable with new ones. `rlvr preview SOURCE` shows how they read."
        )
    return None


def run_on_former_problems(spec: Spec) -> Journal | None:
    """The run of these data and settings that training would now abandon, unasked."""
    if spec.journal.record.exists() or spec.journal.dropped_marker.exists():
        return None
    for journal, record in read_records(spec.journals):
        if record.get("lineage") == spec.identity.lineage and journal.reached():
            return journal
    return None


def refusal(spec: Spec, kept: Journal) -> str:
    folder = kept.folder.relative_to(spec.home) if spec.home in kept.folder.parents else kept.folder
    policy = " and its policy in artifacts/policy" if _is_published(spec, kept) else ""
    return (
        f"The problems now read differently, {CAUSE}. Run {kept.key} was trained on other "
        f"problems than these. It is kept, with its journal in {folder}{policy}, and goes on if "
        "that is changed back. To train a new run on the problems as they read now, set "
        "train.on_software_change to restart; the old journal stays until `rlvr clean`."
    )


def publish_again(spec: Spec, kept: Journal) -> None:
    """DVC deletes what `train` published before it runs `train`."""
    last = spec.params.train.last
    if (spec.artifacts / "policy").exists() or kept.reached() < last:
        return
    bests = [int(each.name) for each in numbered(kept.folder / "best", last) if spec.params.best_by]
    if bests or kept.policy(last).exists():
        with_checkpoint = last in kept.resumable() and spec.params.train.publish_checkpoint
        params = spec.params.changed("train", publish_checkpoint=with_checkpoint)
        with suppress(UserError), kept.locked():
            publish(kept, params, spec.artifacts, max(bests, default=None))


def _is_published(spec: Spec, journal: Journal) -> bool:
    with suppress(UserError):
        return bool(read_json(spec.artifacts / "checkpoint" / "run.json")["key"] == journal.key)
    return False


def _note(spec: Spec) -> Path:
    return spec.root / ".rlvr" / "reading.json"
