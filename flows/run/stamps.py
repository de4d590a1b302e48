"""stamps.json: for each stage, digests of its settings, of what they name, and of its software.

DVC reads them as params, so a stage reruns when one changes, whichever settings dvc.yaml lists.
"""

import contextlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rlvr.flows.run.software import software_by_stage
from rlvr.stages.artifacts.atomic import DamagedError, read_json, write_text
from rlvr.stages.artifacts.fingerprint import digest, file_digest
from rlvr.stages.params.identity import STAGES, Inputs, settings, stamp
from rlvr.stages.params.model import ModelParams
from rlvr.stages.params.section import PREPARE
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.source import folder_digest, hub_revision, local_folder
from rlvr.stages.prepare.sources import source_identity
from rlvr.stages.rollout.beliefs import formula_digest
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.digest import environment_digest, reward_digest

Stamps = dict[str, dict[str, Any]]


def compute_stamps(
    params: Params, code: UserCode, stored: Path, state: Path, data: str | None = None
) -> Stamps:
    """Also the check that every file and model that the settings name is there.

    `data` is the sources' digest, where a pipeline run has taken it already.
    """
    digests, recorded = _DigestCache(state / "digests.json"), read_stamps(stored)
    data = data or _data_digest(params, code, digests)
    first, *later = (_code_digests(phase, code, digests) for phase in params.phases().values())
    model = _model_stamp(params.model, code.root, recorded.get("model", {}), digests)
    digests.save()
    inputs = Inputs(model["id"], data, first[0], first[1], tuple(later), "".join(first[2:]))
    software = software_by_stage(params)
    for stage in STAGES if params.rollout.engine == "auto" else ():
        # So that what a GPU made is up to date on a machine that would use the torch engine.
        if version := recorded.get(stage, {}).get("software", {}).get("vllm"):
            software[stage].setdefault("vllm", version)
    stamps = {stage: stamp(stage, params, inputs) for stage in STAGES}
    scoring = params.for_evaluation(params.train.last)
    rewards = reward_digest(scoring, code, scored=True)
    stamps["evaluate"] = stamp("evaluate", scoring, inputs._replace(rewards=rewards))
    if params.evaluate.every and rewards != reward_digest(scoring, code):
        stamps["train"]["eval_verifiers"] = rewards  # they score policies on the way
    return {"model": model} | {s: {"software": software[s], **stamps[s]} for s in STAGES}


def read_stamps(path: Path) -> Stamps:
    """Empty if there are none to be had: they are made anew."""
    with contextlib.suppress(DamagedError):
        return read_json(path) if path.exists() else {}
    return {}


def inputs_in(stamps: Stamps) -> Inputs:
    both = stamps["prepare"] | stamps["train"]
    later = tuple(map(tuple, both.get("later", ())))
    environment = both.get("environment", "")
    return Inputs(both["model"], both["data"], both["rewards"], both["formula"], later, environment)


def _code_digests(phase: Params, code: UserCode, digests: Callable[[Path], str]) -> tuple[str, ...]:
    always = reward_digest(phase, code), formula_digest(phase, code, digests)
    return (*always, *filter(None, [environment_digest(phase, code)]))


def _data_digest(params: Params, code: UserCode, digests: Callable[[Path], str]) -> str:
    identity = partial(source_identity, root=code.root, file_digest=digests, code=code)
    sources = {"": params.data.train, **params.data.eval}
    named: dict[str, Any] = {k: identity(v) for k, v in sources.items()}
    for after, phase in params.later_data().items():  # no eval set's name has a slash
        read = identity(phase.data.train)
        named[f"/{after}"] = [read, settings(phase, PREPARE)]
    return digest(named)


def _model_stamp(
    model: ModelParams, root: Path, recorded: dict[str, Any], digests: Callable[[Path], str]
) -> dict[str, Any]:
    if folder := local_folder(model.name, root):
        return {"id": folder_digest(folder, digests)}
    asked = {"name": model.name, "revision": model.revision}
    # A recorded commit holds until the settings change: a push to the hub restarts no run.
    if recorded.get("asked") == asked:
        return recorded
    commit = hub_revision(model.name, model.revision)
    return {"id": f"{model.name}@{commit}", "commit": commit, "asked": asked}


class _DigestCache:
    """Spares a large file a second reading while the file system says it is untouched."""

    SMALL = 2**24

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(path.read_text())

    def __call__(self, file: Path) -> str:
        stat = file.stat()
        if stat.st_size < self.SMALL:
            return file_digest(file)
        state = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        self._used[state] = self._known.get(state) or file_digest(file)
        return self._used[state]

    def save(self) -> None:
        if self._used.keys() - self._known.keys():
            write_text(self._path, json.dumps(self._known | self._used))
