"""An experiment, which is one MLflow run: a journal, how far it trains, and how it is scored."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rlvr.flows.tracking.terminal import warn
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.audit.result import Audit
from rlvr.stages.params.settings import Params
from rlvr.stages.report.published import StoredRun, read_journal

RUN_TAGS = "MLFLOW_RUN_CONTEXT"
"""MLflow's own variable for tags that a launcher gives to runs, as a JSON object."""
DVC_EXPERIMENT = "dvc.experiment"


def launchers_tags() -> dict[str, str]:
    name = os.environ.get("DVC_EXP_NAME")
    try:
        given = TypeAdapter(dict[str, Any]).validate_json(os.environ.get(RUN_TAGS) or "{}")
    except ValueError:
        warn(f'{RUN_TAGS} is left out, since it is not a JSON object such as {{"team": "a"}}.')
        given = {}
    return ({DVC_EXPERIMENT: name} if name else {}) | given


@dataclass(frozen=True)
class Experiment:
    params: Params
    journal: Journal
    state: Path
    """The workspace's .rlvr folder."""
    evaluation: str
    """The fingerprint of the eval sets and their settings."""
    base: Path | None
    """The base model's evaluation, if it has been made."""
    audit: Audit | None = None
    tags: dict[str, str] = field(default_factory=launchers_tags)

    @property
    def iterations(self) -> int:
        return self.params.train.last

    @property
    def scoring(self) -> str:
        picking = [self.params.best_by] if self.params.best_by else []
        return digest([self.evaluation, self.params.evaluate.every, *picking])

    @property
    def questions(self) -> Path | None:
        return self.journal.questions if self.journal.questions.exists() else None

    def stored(self, last: int, trained: Path | None = None) -> StoredRun:
        return read_journal(self.journal, last, self.questions, self.base, trained)
