"""Run every variant with every seed, then say which differ."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

from rlvr.flows.compare.parent_run import ParentRun
from rlvr.flows.compare.trials import Trial, outdated, plan_trials, run_trial
from rlvr.flows.run.record import TRIAL
from rlvr.flows.run.scaffold import ensure_repository
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.services.environment import variables
from rlvr.flows.services.exclusive import exclusively
from rlvr.flows.services.experiments import slug
from rlvr.flows.services.overrides import interpolation_fault
from rlvr.flows.tracking.experiment import RUN_TAGS
from rlvr.flows.tracking.prefect_artifacts import Artifact, with_link
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import remove
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.compare.comparison import Comparison, Outcome
from rlvr.stages.compare.page import write_comparison
from rlvr.stages.compare.tables import as_markdown, as_text, contrast_table, result_tables
from rlvr.stages.compare.variants import Variant, contrasts, read_variants
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import problem_scores
from rlvr.stages.params.cautions import cautions
from rlvr.stages.params.load import read_yaml
from rlvr.stages.printable import markdown_text


@stage_flow
def compare(
    workspace: Path,
    variants: list[str],
    seeds: int,
    settings: list[str],
    restart: bool = False,
    fork: int = 0,
) -> None:
    """A finished trial is not run again, so the same call goes on where it stopped."""
    common = [*settings, "train.on_software_change=restart"] if restart else settings
    written = read_yaml(workspace / "params.yaml")
    if fault := interpolation_fault(written):
        raise UserError(fault)
    chosen = read_variants(variants, written, common, fork)
    say(as_text(contrast_table([each.name for each in chosen], contrasts(chosen))))
    for caution in dict.fromkeys(text for each in chosen for text in cautions(each.params)):
        warn(caution)
    if seeds == 1:
        warn("One seed supports no claim about an algorithm: there will be no intervals.")
    ensure_repository(workspace)
    with exclusively(workspace):
        trials = plan_trials(workspace, chosen, seeds)
        for trial in outdated(trials, chosen[0].params.train.on_software_change == "restart"):
            remove(trial.folder)
        identity = digest([trial.folder.name for trial in trials])
        title = " vs ".join(each.name for each in chosen)
        folder = workspace / "comparisons" / f"{slug(title)}-{identity[:6]}"
        parent, status = ParentRun(workspace / ".rlvr", identity, title, trials), "KILLED"
        try:
            failed = _run_all(workspace, trials, parent)
            status = "FAILED" if failed else "FINISHED"
        finally:
            _conclude(title, chosen, trials, folder, parent, status)
    if failed:
        raise UserError(
            f"{len(failed)} of {len(trials)} runs failed: {'; '.join(failed)}. The others are "
            "kept, and the same command tries only these again."
        )


def _run_all(workspace: Path, trials: Sequence[Trial], parent: ParentRun) -> list[str]:
    """Returns the names of the trials that failed."""
    failed, progress = [], Artifact("progress", "progress")
    for number, trial in enumerate(trials, 1):
        finished = trial.folder.exists()
        line = f"run {number} of {len(trials)}: {trial.name}"
        say(f"{line} is finished already" if finished else line)
        if not finished:
            progress.show(100 * (number - 1) / len(trials), markdown_text(line))
            try:
                with variables({TRIAL: trial.name, RUN_TAGS: json.dumps(parent.tags(trial))}):
                    run_trial(workspace, trial)
            except UserError as error:
                warn(f"{trial.name} is left out: {error}.")
                failed.append(trial.name)
    progress.show(100, f"{len(trials) - len(failed)} of {len(trials)} runs are finished")
    return failed


def _conclude(
    title: str,
    variants: Sequence[Variant],
    trials: Sequence[Trial],
    folder: Path,
    parent: ParentRun,
    status: str,
) -> None:
    """Report on whatever is finished."""
    finished = [trial for trial in trials if trial.folder.exists()]
    comparison = Comparison(
        title,
        [variant.name for variant in variants],
        contrasts(variants),
        [_outcome(trial) for trial in finished],
        [trial.name for trial in trials if trial not in finished],
        variants[0].fork,
        {variant.params.best_by for variant in variants},
    )
    tables = result_tables(comparison)
    if finished:
        write_comparison(comparison, folder)
    parent.finish(comparison, folder, status)
    if finished:
        summary = with_link("\n\n".join(map(as_markdown, tables)), parent.url)
        Artifact("comparison").show(summary, "The table and its verdicts")
        say("\n" + "\n\n".join(map(as_text, tables)))
        say(f"\npage, plot and figures: {folder / 'index.html'}")
        if parent.compare_view:
            say(f"in MLflow, while `rlvr serve` runs: {parent.compare_view}")
        say("`rlvr clean` and `dvc gc --all-commits` free the runs' disk space, and keep these.")


def _outcome(trial: Trial) -> Outcome:
    with (trial.folder / "curves.csv").open(newline="") as curves:
        accuracy = [float(row.get("accuracy") or "nan") for row in csv.DictReader(curves)]
    base, trained = (problem_scores(trial.folder / policy) for policy in ("base", "trained"))
    return Outcome(trial.variant.name, trial.seed, trial.experiment, base, trained, accuracy)
