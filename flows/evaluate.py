"""A policy and the eval sets -> artifacts/evaluation/ and metrics.json."""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from rlvr.flows.run.context import Run, opened
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.mlflow_runs import Tracker
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import DamagedError, missing, write_text
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import RESULTS, Evaluation, read_evaluation
from rlvr.stages.evaluate.stage import EvalSets, conditions, eval_sets, evaluate_policy
from rlvr.stages.evaluate.wording import no_verdict_warning, result_line
from rlvr.stages.rollout.stage import Sampler
from rlvr.stages.worker.interface import start_worker


@stage_flow
def evaluate(workspace: Path, policy: Literal["base", "trained"] = "trained") -> None:
    """Score the base model, or the published policy, on every eval set."""
    with opened(workspace) as run:
        sets = eval_sets(run.workspace.problems, run.params)
        if not sets:
            warn("There is no eval set. Name one in data.eval, or raise data.holdout.")
        if policy == "base":
            out = run.workspace.artifacts / "evaluation" / "base"
            _score(run, run.policy_after(0), sets, out, "base")
        else:
            _evaluate_trained(run, sets)


def evaluate_if_due(run: Run, iteration: int) -> None:
    """Score the policy after `iteration`, if the settings ask for that and it is not stored."""
    every = run.params.evaluate.every
    if not every or iteration % every:
        return
    sets, folder = eval_sets(run.workspace.problems, run.params), run.journal.evaluation(iteration)
    evaluation = _stored(folder, _fingerprint(run, sets)) or _score(
        run, run.policy_after(iteration), sets, folder, f"iteration {iteration}"
    )
    _log(run, {iteration: evaluation})


def _evaluate_trained(run: Run, sets: EvalSets) -> None:
    policy, folder = run.workspace.artifacts / "policy", run.workspace.artifacts / "evaluation"
    if not policy.exists():
        raise missing(policy)
    base = _stored(folder / "base", _fingerprint(run, sets))
    if not base:
        raise UserError(
            "The base model has not been evaluated with these settings and sets. "
            "Run `rlvr evaluate --policy base`, or `dvc repro`."
        )
    with closing(start_worker(run.params, policy, shared=run.workspace.journals)) as worker:
        trained = _score(run, worker, sets, folder / "trained", "trained")
    metrics = {
        which: {name: result.headline() for name, result in evaluation.sets.items()}
        for which, evaluation in {"base": base, "trained": trained}.items()
    }
    write_text(run.workspace.root / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    if run.workspace.journal.record.exists():
        _log(run, {0: base, run.params.train.iterations: trained})


def _score(run: Run, sampler: Sampler, sets: EvalSets, out: Path, label: str) -> Evaluation:
    fingerprint = _fingerprint(run, sets)
    evaluation = evaluate_policy(sampler, run.verifier, sets, run.params, out, fingerprint)
    for name, result in evaluation.sets.items():
        say(f"{label}, {name}: {result_line(result)}")
        warn(no_verdict_warning(name, result))
    return evaluation


def _fingerprint(run: Run, sets: EvalSets) -> str:
    return run.workspace.rewards_fingerprint(conditions(sets, run.params))


def _stored(folder: Path, fingerprint: str) -> Evaluation | None:
    with suppress(DamagedError):
        if (folder / RESULTS).exists():
            evaluation = read_evaluation(folder)
            return evaluation if evaluation.fingerprint == fingerprint else None
    return None


def _log(run: Run, by_step: dict[int, Evaluation]) -> None:
    tracker = Tracker(run.workspace)
    for step, evaluation in by_step.items():
        metrics = {
            f"eval/{name}/{figure}": value
            for name, result in evaluation.sets.items()
            for figure, value in result.metrics().items()
        }
        tracker.log(metrics, step)
