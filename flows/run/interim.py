"""The report of a run that is under way, or was stopped."""

from pathlib import Path

from rlvr.flows.run.experiment import stored_audit
from rlvr.flows.run.lookup import find_run
from rlvr.flows.run.record import identity_in
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import write_text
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
    run = read_journal(found.journal, last, found.questions, found.base, None)
    write_text(
        root / PAGE, run_page(run, stored_audit(root / "artifacts", identity_in(run.record)))
    )
    say(f"{found.title}, up to iteration {last}")
    say(f"report: {PAGE}")
