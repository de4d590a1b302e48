"""A run as the report reads it: the published one, or what a journal holds so far."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.atomic import missing, read_json
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.questions import Questions
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.estimates import Estimate
from rlvr.stages.evaluate.results import Evaluation, accuracy_changes, read_evaluation
from rlvr.stages.params.changes import CHANGES, Change
from rlvr.stages.params.presets import variant_name

NOT_EVALUATED = Evaluation(fingerprint="", sets={})


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    """artifacts/ or a journal: their tables are laid out alike."""
    questions: Questions
    record: dict[str, Any]
    summaries: dict[int, dict[str, float]]
    evaluations: dict[int, Evaluation]
    """By iteration, from the base model at 0 to the latest policy that was evaluated."""
    changes: dict[str, Estimate]
    is_finished: bool
    evaluated_at: int
    """The published policy's iteration, or else the latest that was evaluated."""

    @property
    def history(self) -> list[Change]:
        """Those of `train.changes` that it has trained under."""
        changes = (Change(after=c["after"], set=c["set"]) for c in self.settings.get(CHANGES, ()))
        return [change for change in changes if change.after < self.last]

    @property
    def latest_settings(self) -> dict[str, Any]:
        return self.settings_at(self.last)

    def settings_at(self, iteration: int) -> dict[str, Any]:
        changes = (change for change in self.history if change.after < iteration)
        return self.settings | {k: v for change in changes for k, v in change.set.items()}

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.record["experiment"]
        return settings

    @property
    def variant(self) -> str:
        return variant_name(self.settings["algorithm"], self.settings["advantage.hadw.enabled"])

    @property
    def model(self) -> str:
        """An older record has only a hub model's name and commit, or a folder's digest."""
        return str(self.record.get("model") or self.settings["model"].partition("@")[0])

    @property
    def last(self) -> int:
        return len(self.summaries)

    @property
    def base(self) -> Evaluation:
        return self.evaluations.get(0, NOT_EVALUATED)

    @property
    def trained(self) -> Evaluation:
        return self.evaluations[self.evaluated_at] if self.evaluated_at else NOT_EVALUATED

    def files(self, iteration: int) -> IterationFiles:
        return IterationFiles(self.folder, iteration)

    def curve(self, name: str) -> dict[int, float]:
        """One figure by iteration, for the iterations that have it."""
        return {n: summary[name] for n, summary in self.summaries.items() if name in summary}


def read_run(artifacts: Path) -> StoredRun:
    record = read_json(artifacts / "checkpoint" / "run.json")
    last, folder = Journal(artifacts).reached(), artifacts / "evaluation"
    if not last:
        raise missing(IterationFiles(artifacts, 1).summary)
    during = {int(each.name): each for each in folder.glob("during/[0-9]*")}
    evaluated, problems = {0: folder / "base", **during}, artifacts / "problems" / "train.parquet"
    run = _read(artifacts, problems, record, last, evaluated, folder / "trained")
    if not read_evaluation(folder / "trained").is_comparable(run.base):
        raise UserError(
            "The base model and the trained policy were evaluated with different settings or "
            "sets, so they cannot be compared. Run `dvc repro`."
        )
    return run


def read_journal(
    journal: Journal, last: int, questions: Path | None, base: Path | None, trained: Path | None
) -> StoredRun:
    """Up to iteration `last`. The run is finished if it has the `trained` policy's evaluation."""
    during = {n: journal.evaluation(n) for n in range(last + 1) if journal.evaluation(n).exists()}
    evaluated = {0: base, **during} if base else {}
    return _read(journal.folder, questions, read_json(journal.record), last, evaluated, trained)


def _read(
    folder: Path,
    questions: Path | None,
    record: dict[str, Any],
    last: int,
    evaluated: dict[int, Path],
    trained: Path | None,
) -> StoredRun:
    summaries, published = Journal(folder).summaries(last), -1
    if trained and evaluated:
        published = read_evaluation(trained).iteration or last
        evaluated = evaluated | {published: trained}
    stored = {n: read_evaluation(evaluated[n]) for n in sorted(evaluated)}
    evaluations = {n: each for n, each in stored.items() if each.is_comparable(stored[0])}
    latest = published if published in evaluations else max(evaluations, default=0)
    changes = accuracy_changes(evaluated[0], evaluated[latest]) if latest else {}
    return StoredRun(
        folder, Questions(questions), record, summaries, evaluations, changes, bool(trained), latest
    )
