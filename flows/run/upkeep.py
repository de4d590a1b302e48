"""What one does with finished runs: replay, promote and drop them."""

import stat
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlvr.flows.run.adopt import adopt_published
from rlvr.flows.run.lookup import journals_folder
from rlvr.flows.run.record import make_own, own_record
from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.scaffold import let_models_be_added
from rlvr.flows.run.spec import Spec
from rlvr.flows.run.stamps import read_stamps
from rlvr.flows.run.tree import stored_runs
from rlvr.flows.run.trunk import nearest, relatives
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import (
    DamagedError,
    copy,
    remove,
    replacing,
)
from rlvr.stages.artifacts.fingerprint import derive_seed, digest, file_digest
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
    train = load_params(root / "params.yaml").train
    policy = root / "artifacts" / "policy"
    if not any(policy.glob("*.safetensors")):
        raise UserError(f"There is no trained policy in {policy}. Run `dvc repro` or `dvc pull`.")
    name = Path("models") / folder_digest(policy, file_digest)
    if not (root / name).exists():
        copy(policy, root / name)
        for file in (root / name).rglob("*"):
            if file.is_file():
                file.chmod(stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH)
    let_models_be_added(root)
    seed = derive_seed("promote", name.name) % 10**6
    edits = {"seed": seed, "model": {"name": f"./{name}", "revision": None}}
    edit_params(
        root / "params.yaml", edits | ({"train": {"stop_after": None}} if train.stop_after else {})
    )
    say(
        f"model.name is now ./{name}. The next run starts from these weights; the optimizer, "
        f"HA-DW's anchor and the KL reference start anew. seed is now {seed}, so that it meets the "
        "problems in another order."
    )
    if train.changes:
        warn("train.changes stays in params.yaml, and counts from the next run's first iteration.")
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
        make_own(spec.state, spec.journals, published)  # DVC restored it, or an older release's


def _is_later(one: Path, other: Path) -> bool:
    return one.exists() and one.stat().st_mtime_ns >= other.stat().st_mtime_ns


def drop_journals(root: Path, keep: int) -> None:
    folder = journals_folder(root)
    stamp, dropped = digest(read_stamps(root / "stamps.json").get("train")), 0
    with ExitStack() as locks:
        doomed = []
        for journal in journals(folder)[keep:]:
            try:
                locks.enter_context(journal.locked())
                doomed.append(journal)
            except BusyError:
                warn(f"Run {journal.key} is in use, so it stays.")
        trunks = _trunks(root, folder, doomed)
        for journal in doomed:
            if journal in trunks:
                say(f"run {journal.key} stays, as the trunk of a branch")
                continue
            journal.dropped_marker.write_text(stamp)
            journal.record.unlink()
            remove(journal.folder)
            dropped += 1
    say(f"dropped {dropped} {'journal' if dropped == 1 else 'journals'} from {folder}")


def _trunks(root: Path, folder: Path, doomed: list[Journal]) -> set[Journal]:
    """Of the runs that stay, and of the branch in params.yaml if that has yet to start."""
    runs = stored_runs(folder)
    staying = [run for run in runs if run.journal not in doomed]
    trunks = {run.journal for run in runs if any(each.descends_from(run) for each in staying)}
    params = load_params(root / "params.yaml")
    for changes in (params.train.changes[:n] for n in range(len(params.train.changes), -1, -1)):
        with suppress(UserError):  # a change's data is not prepared until the branch starts
            spec = Spec(root, params=params.changed("train", changes=changes))
            is_begun = spec.journal.record.exists() or spec.journal.dropped_marker.exists()
            if changes == params.train.changes and (is_begun or not changes):
                break
            trunk = nearest(spec, list(relatives(spec)))
            return trunks | ({trunk.journal} if trunk else set())
    return trunks
