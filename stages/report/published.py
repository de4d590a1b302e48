"""The published run, as the report reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.atomic import missing, read_json
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.estimates import Estimate
from rlvr.stages.evaluate.results import Evaluation, accuracy_changes, read_evaluation
from rlvr.stages.params.presets import variant_name


@dataclass(frozen=True)
class PublishedRun:
    artifacts: Path
    record: dict[str, Any]
    summaries: dict[int, dict[str, float]]
    evaluations: dict[int, Evaluation]
    """By iteration, from the base model at 0 to the trained policy."""
    changes: dict[str, Estimate]

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.record["experiment"]
        return settings

    @property
    def variant(self) -> str:
        return variant_name(self.settings["algorithm"], self.settings["advantage.hadw.enabled"])

    @property
    def last(self) -> int:
        return len(self.summaries)

    @property
    def base(self) -> Evaluation:
        return self.evaluations[0]

    @property
    def trained(self) -> Evaluation:
        return self.evaluations[self.last]

    def files(self, iteration: int) -> IterationFiles:
        return IterationFiles(self.artifacts, iteration)

    def curve(self, name: str) -> dict[int, float]:
        """One figure by iteration, for the iterations that have it."""
        return {n: summary[name] for n, summary in self.summaries.items() if name in summary}


def read_run(artifacts: Path) -> PublishedRun:
    record = read_json(artifacts / "checkpoint" / "run.json")
    last = len(list((artifacts / "summaries").glob("*.json")))
    if not last:
        raise missing(IterationFiles(artifacts, 1).summary)
    summaries = {n: read_json(IterationFiles(artifacts, n).summary) for n in range(1, last + 1)}
    folder = artifacts / "evaluation"
    base, trained = read_evaluation(folder / "base"), read_evaluation(folder / "trained")
    if not base.is_comparable(trained):
        raise UserError(
            "The base model and the trained policy were evaluated with different settings or "
            "sets, so they cannot be compared. Run `dvc repro`."
        )
    during = {int(each.name): read_evaluation(each) for each in folder.glob("during/[0-9]*")}
    current = {n: during[n] for n in sorted(during) if during[n].is_comparable(base)}
    changes = accuracy_changes(folder / "base", folder / "trained")
    return PublishedRun(artifacts, record, summaries, {0: base, **current, last: trained}, changes)
