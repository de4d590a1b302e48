"""What one does with finished runs: replay, promote and drop them."""

import stat
from contextlib import closing, suppress
from pathlib import Path

from rlvr.flows.run.publish import adopt_published
from rlvr.flows.run.record import own_record
from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.spec import Spec
from rlvr.flows.run.stamps import read_stamps
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import (
    DamagedError,
    copy,
    remove,
    replacing,
)
from rlvr.stages.artifacts.fingerprint import digest, file_digest
from rlvr.stages.artifacts.journal import BusyError, Journal, journals
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import edit_params, load_params
from rlvr.stages.policy.source import folder_digest


def replay_policy(root: Path, iteration: int, out: Path) -> None:
    """From the base model through the stored samples; checkpoints play no part."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise UserError(f"{out} exists already. Give --out a new folder.")
    spec = Spec(root)
    stored = _stored_run(spec, iteration)
    with closing(ResidentPolicy(spec)) as policy:
        policy.load(0)
        for files in map(stored.files, range(1, iteration + 1)):
            policy.learn(files, files.rollouts())
            say(f"replayed iteration {files.iteration} of {iteration}")
        with replacing(out.resolve()) as folder:
            policy.learner(iteration).save_policy(folder)
    say(f"policy after iteration {iteration}: {out}")


def _stored_run(spec: Spec, iteration: int) -> Journal:
    """The journal, or failing that the published copy of the same run, which is laid out alike."""
    places = [spec.journal]
    if spec.published_key():
        places.append(Journal(spec.artifacts))
    stored = {place: place.complete_iterations(iteration) for place in places}
    best = max(places, key=stored.__getitem__)
    if stored[best] < iteration:
        raise UserError(
            f"--to is {iteration}, but the run that params.yaml describes has {stored[best]} "
            "stored iterations."
        )
    return best


def promote_policy(root: Path) -> Path:
    """Copy artifacts/policy to a read-only folder named by its content, and start from that."""
    load_params(root / "params.yaml")
    policy = root / "artifacts" / "policy"
    if not any(policy.glob("*.safetensors")):
        raise UserError(f"There is no trained policy in {policy}. Run `dvc repro` or `dvc pull`.")
    name = Path("models") / folder_digest(policy, file_digest)
    if not (root / name).exists():
        copy(policy, root / name)
        for file in (root / name).rglob("*"):
            if file.is_file():
                file.chmod(stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH)
    edit_params(root / "params.yaml", {"model": {"name": f"./{name}", "revision": None}})
    say(
        f"model.name is now ./{name}. The next run starts from these weights; the optimizer, "
        "HA-DW's anchor and the KL reference start anew."
    )
    return root / name


def secure_published(spec: Spec) -> None:
    """Take artifacts/ into the journal, before DVC deletes them to rerun `train`.

    A dropped run stays dropped while its stamp is unchanged, as then only the user can force a
    rerun. Once it changes, as by an upgrade, DVC would train that run again unasked.
    """
    with suppress(DamagedError):  # the problems may be: DVC is about to make them again
        key = spec.published_key()
        marker = Journal(spec.journals / key).dropped_marker if key else None
        if marker and marker.exists() and marker.read_text() != digest(spec.stamps["train"]):
            marker.unlink()
    if message := adopt_published(spec.artifacts, spec.journals):
        say(message)
    published, own = spec.artifacts / "checkpoint" / "run.json", own_record(spec.state)
    if spec.root == spec.home and published.exists() and not _is_later(own, published):
        copy(published, own)  # DVC restored it, or an older release trained it


def _is_later(one: Path, other: Path) -> bool:
    return one.exists() and one.stat().st_mtime_ns >= other.stat().st_mtime_ns


def drop_journals(root: Path, keep: int) -> None:
    folder = root / Path(load_params(root / "params.yaml").train.journal).expanduser()
    stamp, dropped = digest(read_stamps(root / "stamps.json").get("train")), 0
    for journal in journals(folder)[keep:]:
        try:
            with journal.locked():
                journal.dropped_marker.write_text(stamp)
                journal.record.unlink()
                remove(journal.folder)
                dropped += 1
        except BusyError:
            warn(f"Run {journal.key} is in use, so it stays.")
    say(f"dropped {dropped} {'journal' if dropped == 1 else 'journals'} from {folder}")
