"""A workspace: its settings, its folders, and the identity of the experiment that they describe."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from rlvr.flows.run.stamps import Stamps, compute_stamps
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.layout import PilotFiles
from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import flatten, load_params
from rlvr.stages.policy.source import download, local_folder

EXPERIMENT = {"seed", "algorithm", "model", "rollout", "verify", "advantage", "update"}
MACHINE: dict[str, Any] = {
    "model": {"name", "revision"},  # the model counts by its content or commit instead
    "rollout": {"engine"},
    "verify": {"sandbox": {"launcher"}},
}


class Workspace:
    """Read once: editing params.yaml does not disturb a run that is under way."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.home = real_workspace(self.root)
        self.params = load_params(self.root / "params.yaml")
        self.state = self.home / ".rlvr"
        self.journals = self.home / Path(self.params.train.journal).expanduser()
        self.artifacts = self.root / "artifacts"
        self.problems = self.artifacts / "problems"
        self.pilot = PilotFiles(self.artifacts / "pilot")
        self.stamps_file = self.root / "stamps.json"
        self.user_files = self.root
        """What the paths in params.yaml are relative to."""
        try:
            self.stamps = self._stamps()
        except UserError:
            if self.home == self.root:
                raise
            self.user_files = self.home  # DVC's temporary copy lacks untracked files
            self.stamps = self._stamps()

    @cached_property
    def base_model(self) -> Path:
        name = self.params.model.name
        return local_folder(name, self.user_files) or download(name, self.stamps["model"]["commit"])

    @cached_property
    def journal(self) -> Journal:
        """Named by the key. Defaults stay out of it, so a release can add settings."""
        return Journal(self.journals / digest(self.experiment(with_defaults=False)))

    def experiment(self, with_defaults: bool = True) -> dict[str, Any]:
        """Everything that makes this run a different one, by dotted name."""
        settings = self.params.model_dump(
            mode="json", include=EXPERIMENT, exclude=MACHINE, exclude_defaults=not with_defaults
        )
        experiment = {key: value for key, value in flatten(settings).items() if value != {}}
        if self.params.update.schedule != "constant":
            experiment["train.iterations"] = self.params.train.iterations
        return experiment | {
            "model": self.stamps["model"]["id"],
            "data.train": self._train_fingerprint,
            "reward files": self.stamps["train"]["rewards"],
            "advantage file": self.stamps["train"]["formula"],
        }

    def policy_id(self, iteration: int) -> str:
        """The policy after so many iterations. The base model's is the same in every run."""
        return f"{self.journal.key}:{iteration}" if iteration else self.stamps["model"]["id"]

    def rollouts_fingerprint(self, iteration: int, draw: int) -> str:
        params = self.params
        sampling = params.rollout.model_dump(exclude={"engine"}, exclude_defaults=True)
        source = [self.policy_id(iteration - 1), params.model.precision, self._train_fingerprint]
        return digest([source, sampling, params.seed, iteration, draw])

    def rewards_fingerprint(self, rollouts_digest: str) -> str:
        settings = self.params.verify.model_dump(exclude=MACHINE["verify"], exclude_defaults=True)
        rules = {key: value for key, value in settings.items() if value != {}}
        return digest([rollouts_digest, rules, self.stamps["verify"]["rewards"]])

    def software_digest(self, stage: str) -> str:
        return digest(self.stamps[stage]["software"])

    @cached_property
    def _train_fingerprint(self) -> str:
        fingerprint: str = read_header(self.problems / "train.parquet")["fingerprint"]
        return fingerprint

    def _stamps(self) -> Stamps:
        return compute_stamps(self.params, self.user_files, self.stamps_file, self.state)


def real_workspace(root: Path) -> Path:
    """`root`, unless it is the copy that `dvc exp run --temp` made and will delete."""
    home = Path(os.environ.get("DVC_ROOT", root)).resolve()
    return home if root.is_relative_to(home / ".dvc" / "tmp") else root
