"""One variant with one seed: a DVC experiment, and the few files kept from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlvr.flows.run import format_1
from rlvr.flows.run.record import MIXED, other_software
from rlvr.flows.run.software import Software, in_words
from rlvr.flows.run.stamps import Stamps, compute_stamps, inputs_in
from rlvr.flows.services.experiments import Plan, keep_files, run_experiment, slug
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import read_json, replacing, write_text
from rlvr.stages.compare.variants import Variant
from rlvr.stages.errors import UserError
from rlvr.stages.params.identity import Inputs, trial_key
from rlvr.stages.params.load import load_params, parse_params
from rlvr.stages.user_code import UserCode


@dataclass(frozen=True)
class Trial:
    variant: Variant
    seed: int
    key: str
    inputs: Inputs
    folder: Path
    """Exists once the trial is finished."""
    software: Software
    """What would train and evaluate it now."""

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
        return self.variant.with_seed(self.seed)

    def other_software(self) -> dict[str, Any]:
        return other_software(_record(self.folder), self.software) if self.folder.exists() else {}


def plan_trials(root: Path, variants: Sequence[Variant], seeds: int) -> list[Trial]:
    """Seed by seed, so that whatever is finished is paired. Checks the variants' files too."""
    state, first, code = root / ".rlvr", variants[0].own.seed, UserCode(root)
    stamps = [compute_stamps(each.params, code, root / "stamps.json", state) for each in variants]
    finished = {_key_of(folder): folder for folder in sorted(state.glob("trials/[!.]*"))}
    trials = []
    for seed in range(first, first + seeds):
        for variant, stamp in zip(variants, stamps, strict=True):
            params = parse_params(variant.with_seed(seed), variant.name)
            key = trial_key(params, inputs_in(stamp))
            former = trial_key(params, format_1.inputs(inputs_in(stamp), params, code))
            folder = finished.get(key) or finished.get(former) or state / "trials" / key
            trials.append(Trial(variant, seed, key, inputs_in(stamp), folder, _software(stamp)))
    return trials


def outdated(trials: Sequence[Trial], restart: bool) -> list[Trial]:
    """The finished trials to make again. Those of other software are kept only if all are."""
    records = [_record(each.folder) for each in trials if each.folder.exists()]
    changes = [each.other_software() for each in trials]
    changed = in_words({part: None for each in changes for part in each})
    if not changed or restart:
        return [trial for trial, change in zip(trials, changes, strict=True) if change]
    if len(records) < len(trials) or any(
        other_software(r, records[0]["software"]) for r in records
    ):
        raise UserError(f"Nothing was run: {MIXED.format(changed=changed)}.")
    say(f"the runs are kept, although {changed} changed; to train them anew, add --restart")
    return []


def run_trial(root: Path, trial: Trial) -> None:
    if run_experiment(root, Plan(trial.experiment, trial.settings, trial.inputs), ["evaluate"]):
        raise UserError("its DVC experiment failed, as told above")
    with replacing(trial.folder) as folder:
        write_text(folder / "experiment", trial.experiment)
        keep_files(root, trial.experiment, folder)
        if _key_of(folder) != trial.key:
            raise UserError("its data, code or settings were edited while it ran")
        if changed := other_software(_record(folder), trial.software):
            raise UserError(MIXED.format(changed=in_words(changed)))


def _software(stamps: Stamps) -> Software:
    stages = ("prepare", "evaluate", "train")
    return {part: version for each in stages for part, version in stamps[each]["software"].items()}


def _record(folder: Path) -> dict[str, Any]:
    """Its run.json, with the software that prepared and evaluated it too."""
    record, stamps = read_json(folder / "run.json"), read_json(folder / "stamps.json")
    return record | {"software": _software(stamps) | record["software"]}


def _key_of(folder: Path) -> str:
    stamps = read_json(folder / "stamps.json")
    return trial_key(load_params(folder / "params.yaml"), inputs_in(stamps))
