"""The report of a run that is under way, or was stopped."""

from contextlib import suppress
from pathlib import Path

from rlvr.flows.run.experiment import (
    base_evaluation,
    experiment_of,
    stored_audit,
    stored_evaluation,
)
from rlvr.flows.run.lookup import find_run
from rlvr.flows.run.record import identity_in
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import read_json, write_text
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.waits import read_waits
from rlvr.stages.errors import UserError
from rlvr.stages.report.published import read_journal
from rlvr.stages.report.stage import run_page

PAGE = ".rlvr/report.html"
"""Not in artifacts/, where DVC would take it for a stage's changed output."""


def is_published(root: Path) -> bool:
    parts = ("checkpoint/run.json", "evaluation/trained")
    return all((root / "artifacts" / part).exists() for part in parts)


def write_interim_report(root: Path, key: str | None) -> None:
    found = find_run(root, key)
    if not (found.journal and (last := found.journal.reached())):
        raise UserError(f"There is no journal with a trained iteration for {found.title}.")
    base = found.base or _base(root, found.journal)
    run = read_journal(found.journal, last, found.questions, base, None)
    audit = stored_audit(root / "artifacts", identity_in(run.record))
    write_text(root / PAGE, run_page(run, audit, read_waits(found.journal.folder)))
    say(f"{found.title}, up to iteration {last}")
    say(f"report: {PAGE}")


def _base(root: Path, journal: Journal) -> Path | None:
    """The workspace's, if it is of that run's model, and made as that run's evaluations are."""
    with suppress(UserError):
        if (spec := Spec(root)).journal == journal:
            return experiment_of(spec).base
    during = (stored_evaluation(journal.evaluation(n)) for n in range(journal.reached(), 0, -1))
    if conditions := next(filter(None, during), None):
        model = read_json(journal.record)["experiment"]["model"]
        return base_evaluation(root / "artifacts", model, conditions)
    return None
