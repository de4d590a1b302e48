"""What one does with finished runs: replay, promote and drop them."""

import stat
from pathlib import Path

from rlvr.flows.run.context import opened
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import copy, read_json, remove, replacing
from rlvr.stages.artifacts.fingerprint import file_digest
from rlvr.stages.artifacts.journal import BusyError, Journal, journals
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import edit_params, load_params
from rlvr.stages.policy.source import folder_digest


def replay_policy(root: Path, iteration: int, out: Path) -> None:
    """From the base model through the stored samples; checkpoints play no part."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise UserError(f"{out} exists already. Give --out a new folder.")
    with opened(root) as run:
        run.read_from(_stored_run(run.workspace.journal, run.workspace.artifacts, iteration))
        worker = run.load(0)
        for each in range(1, iteration + 1):
            run.train_on(each)
            say(f"replayed iteration {each} of {iteration}")
        with replacing(out.resolve()) as folder:
            worker.save_policy(folder)
    say(f"policy after iteration {iteration}: {out}")


def _stored_run(journal: Journal, artifacts: Path, iteration: int) -> Journal:
    """The journal, or failing that the published copy of the same run, which is laid out alike."""
    record = artifacts / "checkpoint" / "run.json"
    places = [journal]
    if record.exists() and read_json(record)["key"] == journal.key:
        places.append(Journal(artifacts))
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
        f"model.name is now ./{name}. The next run starts from these weights; the optimiser, "
        "HA-DW's anchor and the KL reference start anew."
    )
    return root / name


def drop_journals(root: Path, keep: int) -> None:
    folder = root / Path(load_params(root / "params.yaml").train.journal).expanduser()
    dropped = 0
    for journal in journals(folder)[keep:]:
        try:
            with journal.locked():
                journal.dropped_marker.touch()
                journal.record.unlink()
                remove(journal.folder)
                dropped += 1
        except BusyError:
            warn(f"Run {journal.key} is in use, so it stays.")
    say(f"dropped {dropped} journal{'s' * (dropped != 1)} from {folder}")
