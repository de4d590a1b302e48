"""One variant with one seed: a DVC experiment, and the few files kept from it."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlvr.flows.compare.overrides import overrides
from rlvr.flows.run.stamps import Stamps, compute_stamps
from rlvr.flows.services.pipeline import dvc
from rlvr.stages.artifacts.atomic import read_json, replacing, write_text
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.compare.variants import Variant, effective_settings
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import load_params, parse_params, read_yaml

KEPT = {
    "params.yaml": "params.yaml",
    "stamps.json": "stamps.json",
    "run.json": "artifacts/checkpoint/run.json",
    "curves.csv": "artifacts/curves.csv",
    "base": "artifacts/evaluation/base",
    "trained": "artifacts/evaluation/trained",
}
"""A trial's files, and their places in its experiment."""


@dataclass(frozen=True)
class Trial:
    variant: Variant
    seed: int
    folder: Path
    """Exists once the trial is finished. Its name is a digest of all that decides the result."""

    @property
    def name(self) -> str:
        return f"{self.variant.name} seed {self.seed}"

    @property
    def experiment(self) -> str:
        """Its name in DVC. A comparison that spelt the variant otherwise may have run it."""
        if (self.folder / "experiment").exists():
            return (self.folder / "experiment").read_text()
        return f"{slug(self.variant.name)}-seed{self.seed}-{self.folder.name[:6]}"

    @property
    def settings(self) -> dict[str, Any]:
        return self.variant.settings | {"seed": self.seed}


def plan_trials(root: Path, variants: Sequence[Variant], seeds: int) -> list[Trial]:
    """Seed by seed, so that whatever is finished is paired. Checks the variants' files too."""
    state, first = root / ".rlvr", variants[0].params.seed
    stamps = [compute_stamps(each.params, root, root / "stamps.json", state) for each in variants]
    trials = []
    for seed in range(first, first + seeds):
        for variant, stamp in zip(variants, stamps, strict=True):
            params = parse_params(variant.settings | {"seed": seed}, variant.name)
            identity = digest([effective_settings(params), _deciding(stamp)])
            trials.append(Trial(variant, seed, state / "trials" / identity))
    return trials


def run_trial(root: Path, trial: Trial) -> None:
    """DVC works in a temporary copy; its run cache and the journal spare what is done already."""
    for stale in _references(root, trial.experiment):  # a kill came between DVC's end and ours
        _git(root, "update-ref", "-d", stale)
    # Against params.yaml as it is now, so that editing it does not disturb a comparison.
    changes = overrides(read_yaml(root / "params.yaml"), trial.settings)
    arguments = [f"--set-param={change}" for change in changes]
    if (root / "stamps.json").exists():
        arguments.append("--copy-paths=stamps.json")  # it pins a hub model, committed or not
    arguments += [f"--name={trial.experiment}", "evaluate"]
    if dvc(root, "exp", "run", "--temp", *arguments, hide=b"No file hash info found"):
        raise UserError("its DVC experiment failed, as told above")
    _keep(root, trial)


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:48].strip("-")


def _keep(root: Path, trial: Trial) -> None:
    from dvc.api import DVCFileSystem

    (reference,) = _references(root, trial.experiment)
    experiment = DVCFileSystem(str(root), rev=_git(root, "rev-parse", reference))
    with replacing(trial.folder) as folder:
        write_text(folder / "experiment", trial.experiment)
        for name, place in KEPT.items():
            experiment.get(f"/{place}", str(folder / name), recursive=True)
        settings = effective_settings(load_params(folder / "params.yaml"))
        if digest([settings, _deciding(read_json(folder / "stamps.json"))]) != trial.folder.name:
            raise UserError(
                "it ran with other data, code or settings than the comparison began with. Either "
                "they were edited since, or git tracks only some of the files that they name"
            )


def _deciding(stamps: Stamps) -> Stamps:
    return {stage: stamp for stage, stamp in stamps.items() if stage != "report"}


def _references(root: Path, experiment: str) -> list[str]:
    return _git(root, "for-each-ref", "--format=%(refname)", f"refs/exps/*/*/{experiment}").split()


def _git(root: Path, *arguments: str) -> str:
    command = ["git", *arguments]
    return subprocess.run(
        command, cwd=root, check=True, capture_output=True, text=True
    ).stdout.strip()
