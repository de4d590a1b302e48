"""Copying a run from its journal to artifacts/, which DVC versions."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import copy, read_json, replacing, write_json, write_text
from rlvr.stages.artifacts.checkpoints import MANIFEST, OPTIMISER, POLICY
from rlvr.stages.artifacts.curves import curves_csv
from rlvr.stages.artifacts.fingerprint import digest, file_checksum
from rlvr.stages.artifacts.journal import TABLES, Journal, numbered
from rlvr.stages.artifacts.tables import read_table
from rlvr.stages.params.settings import Params
from rlvr.stages.verify.verdict import met_a_limit

NUMBERED = {name: name for name in (*TABLES, "summaries")} | {"evaluations": "evaluation/during"}
"""The journal's folders of per-iteration files, and their places under artifacts/."""
PUBLISHED = "published"
"""In the published record of a run that keeps its best: that iteration, and what picked it."""
SNAPSHOTS = "snapshots"
"""There too, their digests: under an older dvc.yaml, a checkout leaves another run's in place."""


def publish(journal: Journal, params: Params, artifacts: Path, best: int | None = None) -> None:
    """Only what the settings ask for: the journal may hold more, from other settings."""
    last = params.train.last
    if limited := _check_tables(journal, last):
        write_json(journal.record, read_json(journal.record) | {"decided_by_limits": limited})
        say(
            f"a time or memory limit decided {sum(limited.values())} verdicts, which another "
            "machine or limit may change; run.json has their iterations"
        )
    for name, place in NUMBERED.items():
        with _output(artifacts / place) as folder:
            for entry in numbered(journal.folder / name, last):
                if name != "evaluations" or int(entry.name) in params.evaluations():
                    copy(entry, folder / entry.name)
    write_text(artifacts / "curves.csv", curves_csv(journal.summaries(last)))
    facts = {
        SNAPSHOTS: _publish_snapshots(journal, params, artifacts / "snapshots"),
        PUBLISHED: best and {"iteration": best, "best_by": params.best_by},
    }
    latest = (
        journal.saved(last) / POLICY if params.train.publish_checkpoint else journal.policy(last)
    )
    copy(journal.best(best) / POLICY if best else latest, artifacts / "policy")
    with replacing(artifacts / "checkpoint") as folder:
        if facts := {name: fact for name, fact in facts.items() if fact}:
            write_json(folder / journal.record.name, read_json(journal.record) | facts)
        else:
            copy(journal.record, folder / journal.record.name)
        parts = [MANIFEST, OPTIMISER, *([POLICY] if best and best != last else [])]
        for name in parts if params.train.publish_checkpoint else ():
            copy(journal.saved(last) / name, folder / name)


def _publish_snapshots(journal: Journal, params: Params, out: Path) -> dict[str, str]:
    """Each is a model's folder, with the optimizer's state inside. Returns their digests."""
    with _output(out) as folder:
        for snapshot in filter(Path.exists, map(journal.snapshot, params.train.snapshots())):
            copy(snapshot / POLICY, folder / snapshot.name)
            if params.train.snapshot_optimizer:
                copy(snapshot / OPTIMISER, folder / snapshot.name / OPTIMISER)
    return {each.name: snapshot_digest(each) for each in numbered(out, params.train.last)}


def snapshot_digest(folder: Path) -> str:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return digest({file.relative_to(folder).as_posix(): file_checksum(file) for file in files})


@contextmanager
def _output(path: Path) -> Iterator[Path]:
    with replacing(path) as folder:
        folder.mkdir()
        yield folder
        if not any(folder.iterdir()):
            (folder / ".keep").touch()  # DVC warns of an empty folder at every later stage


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
