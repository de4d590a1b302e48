"""A policy and the eval sets -> artifacts/evaluation/ and metrics.json."""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from rlvr.flows.run import format_1
from rlvr.flows.run.resources import Run
from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.mlflow_runs import Tracker
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import DamagedError, missing, write_text
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import RESULTS, Evaluation, read_evaluation
from rlvr.stages.evaluate.stage import EvalSets, eval_sets, evaluate_policy, evaluation_fingerprint
from rlvr.stages.evaluate.wording import no_verdict_warning, result_line
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.worker.start import start_worker


@stage_flow
def evaluate(run: Run, policy: Literal["base", "trained"] = "trained") -> None:
    """Score the base model, or the published policy, on every eval set."""
    sets = eval_sets(run.spec.problems, run.spec.params)
    if not sets:
        warn("There is no eval set. Name one in data.eval, or raise data.holdout.")
    if policy == "base":
        _score(run, run.policy.sampler(0), sets, run.spec.artifacts / "evaluation" / "base", "base")
    else:
        _evaluate_trained(run, sets)


def evaluate_if_due(run: Run, iteration: int) -> None:
    """Score the policy after `iteration`, if the settings ask for that and it is not stored."""
    spec, every = run.spec, run.spec.params.evaluate.every
    if not every or iteration % every:
        return
    sets, folder = eval_sets(spec.problems, spec.params), run.journal.evaluation(iteration)
    evaluation = _stored(folder, _conditions(spec, sets)) or _score(
        run, run.policy.sampler(iteration), sets, folder, f"iteration {iteration}"
    )
    _log(spec, {iteration: evaluation})


def _evaluate_trained(run: Run, sets: EvalSets) -> None:
    spec = run.spec
    policy, folder = spec.artifacts / "policy", spec.artifacts / "evaluation"
    if not policy.exists():
        raise missing(policy)
    base = _stored(folder / "base", _conditions(spec, sets))
    if not base:
        raise UserError(
            "The base model has not been evaluated with these settings and sets. "
            "Run `rlvr evaluate --policy base`, or `dvc repro`."
        )
    with closing(start_worker(spec.params, policy, shared=spec.journals)) as worker:
        trained = _score(run, worker, sets, folder / "trained", "trained")
    metrics = {
        which: {name: result.headline() for name, result in evaluation.sets.items()}
        for which, evaluation in {"base": base, "trained": trained}.items()
    }
    write_text(spec.root / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    if spec.journal.record.exists():
        _log(spec, {0: base, spec.params.train.iterations: trained})


def _score(run: Run, sampler: Sampler, sets: EvalSets, out: Path, label: str) -> Evaluation:
    conditions = _conditions(run.spec, sets)
    evaluation = evaluate_policy(sampler, run.verifier, sets, run.spec.params, out, conditions)
    for name, result in evaluation.sets.items():
        say(f"{label}, {name}: {result_line(result)}")
        warn(no_verdict_warning(name, result))
    return evaluation


def _conditions(spec: Spec, sets: EvalSets) -> Evaluation:
    """An evaluation that has its fingerprints, and no figures yet."""
    return Evaluation(
        fingerprint=evaluation_fingerprint(sets, spec.params, spec.inputs.rewards),
        format_1_fingerprint=format_1.evaluation_fingerprint(
            spec.params, spec.format_1_inputs.rewards, sets
        ),
        sets={},
    )


def _stored(folder: Path, conditions: Evaluation) -> Evaluation | None:
    with suppress(DamagedError):
        if (folder / RESULTS).exists():
            evaluation = read_evaluation(folder)
            return evaluation if evaluation.is_comparable(conditions) else None
    return None


def _log(spec: Spec, by_step: dict[int, Evaluation]) -> None:
    tracker = Tracker(spec.params, spec.journal, spec.state)
    for step, evaluation in by_step.items():
        metrics = {
            f"eval/{name}/{figure}": value
            for name, result in evaluation.sets.items()
            for figure, value in result.metrics().items()
        }
        tracker.log(metrics, step)
