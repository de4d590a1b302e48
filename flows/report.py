"""The published run -> artifacts/report/index.html."""

from pathlib import Path

from rlvr.flows.run.experiment import stored_audit
from rlvr.flows.run.lookup import journals_folder
from rlvr.flows.run.record import identity_in
from rlvr.flows.run.spec import real_workspace
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import write_text
from rlvr.stages.artifacts.waits import read_waits
from rlvr.stages.evaluate.wording import flattery, with_interval
from rlvr.stages.report.published import read_run
from rlvr.stages.report.stage import run_page

PAGE = "artifacts/report/index.html"


@stage_flow
def report(workspace: Path) -> None:
    """Write the run's report, and say how the run came out."""
    run = read_run(workspace / "artifacts")
    audit = stored_audit(run.folder, identity_in(run.record))
    waits = read_waits(journals_folder(real_workspace(workspace)) / run.record["key"])
    write_text(workspace / PAGE, run_page(run, audit, waits))
    for name, after in run.trained.sets.items():
        say(
            f"{name}: accuracy {run.base.sets[name].accuracy.value:.3f} before, "
            f"{after.accuracy.value:.3f} after; change {with_interval(run.changes[name], '+')} "
            f"on {after.coverage} problems{flattery(after)}"
        )
    say("policy: artifacts/policy (to serve it: vllm serve artifacts/policy)")
    say(f"report: {PAGE}")
