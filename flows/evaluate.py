"""A policy and the eval sets -> artifacts/evaluation/ and metrics.json."""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rlvr.flows.run.experiment import evaluation_conditions, record_published, stored_evaluation
from rlvr.flows.run.publish import PUBLISHED
from rlvr.flows.run.resources import Run, retries
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import missing, read_json, write_text
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import Evaluation
from rlvr.stages.evaluate.stage import EvalSets, eval_sets, evaluate_policy
from rlvr.stages.evaluate.wording import no_verdict_warning, result_line, split_lines
from rlvr.stages.params.model import LoraParams
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.worker.start import start_sampler, start_worker


@stage_flow
def evaluate(run: Run, policy: Literal["base", "trained"] = "trained") -> None:
    """Score the base model, or the published policy, on every eval set."""
    sets = eval_sets(run.spec.problems, run.spec.params)
    if not sets:
        warn("There is no eval set. Name one in data.eval, or raise data.holdout.")
    if policy == "base":
        folder = run.spec.artifacts / "evaluation" / "base"
        _score(run, run.policy.sampler(0), sets, folder, "base", model=run.spec.inputs.model)
    else:
        _evaluate_trained(run, sets)


def evaluate_if_due(run: Run, iteration: int) -> Evaluation | None:
    """Score the policy after `iteration`, if the settings ask for that and it is not stored."""
    spec = run.spec
    if iteration not in spec.params.evaluations():
        return None
    sets, folder = eval_sets(spec.problems, spec.params), run.journal.evaluation(iteration)
    return stored_evaluation(folder, evaluation_conditions(spec, sets, iteration)) or _score(
        run, run.policy.sampler(iteration), sets, folder, f"iteration {iteration}", iteration
    )


def _evaluate_trained(run: Run, sets: EvalSets) -> None:
    spec = run.spec
    policy, folder = spec.artifacts / "policy", spec.artifacts / "evaluation"
    if not policy.exists():
        raise missing(policy)
    base = stored_evaluation(folder / "base", evaluation_conditions(spec, sets))
    if not base:
        raise UserError(
            "The base model has not been evaluated with these settings and sets. "
            "Run `rlvr evaluate --policy base`, or `dvc repro`."
        )
    record = spec.artifacts / "checkpoint" / "run.json"
    best = read_json(record).get(PUBLISHED, {}) if record.exists() else {}
    merged = spec.params.changed("model", lora=LoraParams())
    start = partial(start_worker, base=policy, shared=spec.journals)
    with closing(start_sampler(merged, start, warn)) as worker:
        trained = _score(run, worker, sets, folder / "trained", "trained", best=best)
    metrics = {
        which: {name: result.headline() for name, result in evaluation.sets.items()}
        for which, evaluation in {"base": base, "trained": trained}.items()
    }
    write_text(spec.root / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    record_published(spec)


def _score(
    run: Run,
    sampler: Sampler,
    sets: EvalSets,
    out: Path,
    label: str,
    iteration: int | None = None,
    model: str | None = None,
    best: Mapping[str, Any] = {},
) -> Evaluation:
    """Under the settings for that iteration, or for the last."""
    spec = run.spec
    params = spec.params.for_evaluation(iteration or spec.params.train.last)
    facts = {"model": model, "iteration": best.get("iteration")}
    conditions = evaluation_conditions(spec, sets, iteration).model_copy(update=facts)
    verifier, picked_by = run.verifier_for(params), best.get("best_by")
    with verifier.functions.retrying(retries(params)):
        given = (sets, params, out, conditions, picked_by, run.policy.play_for(params))
        evaluation = evaluate_policy(sampler, verifier, *given)
    for name, result in evaluation.sets.items():
        say(f"{label}, {name}: {result_line(result)}")
        for line in split_lines(result, only_sources=True):
            say(line)
        warn(no_verdict_warning(name, result))
    return evaluation
