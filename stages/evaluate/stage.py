"""A policy and the eval sets in; samples, verdicts and figures out."""

from collections.abc import Mapping
from pathlib import Path

from rlvr.stages.artifacts.atomic import missing, replacing
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.artifacts.samples import write_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import Evaluation, samples_file, write_evaluation
from rlvr.stages.evaluate.summary import summarise_set
from rlvr.stages.params.identity import evaluation_key
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.rollout.stage import Play, sample_groups, single_turns
from rlvr.stages.verify.stage import score_rollouts
from rlvr.stages.verify.verifier import Verifier

EvalSets = Mapping[str, ProblemSet]


def stored_sets(folder: Path) -> EvalSets:
    """All but the training set."""
    if not folder.is_dir():
        raise missing(folder)
    files = sorted(file for file in folder.glob("*.parquet") if file.name != "train.parquet")
    return {each.header["name"]: each for each in map(ProblemSet, files)}


def eval_sets(folder: Path, params: Params) -> EvalSets:
    """The stored sets, once the settings are known to suit them."""
    sets = stored_sets(folder)
    for name in params.evaluate.sets:
        if name not in sets:
            raise UserError(f"evaluate.sets.{name} is no eval set. They are: {', '.join(sets)}.")
    if params.evaluate.split_by and sets:
        _require_columns(params.evaluate.split_by, sets)
    return sets


def evaluation_fingerprint(sets: EvalSets, params: Params, rewards: str) -> str:
    """`rewards` is the digest of the user's verifier and rewards."""
    named = {name: [each.fingerprint, each.header["total"]] for name, each in sets.items()}
    return evaluation_key(params, rewards, named)


def evaluate_policy(
    sampler: Sampler,
    verifier: Verifier,
    sets: EvalSets,
    params: Params,
    out: Path,
    conditions: Evaluation,
    picked_by: str | None = None,
    play: Play = single_turns,
) -> Evaluation:
    """Replace the folder `out`. All policies share random streams, which are not training's."""
    evaluation = conditions.model_copy(update={"sets": {}})
    fingerprint = conditions.fingerprint
    with replacing(out) as folder:
        for name, stored in sets.items():
            problems = stored.all()
            sampling = params.evaluate.sampling(name, params.rollout.max_tokens)
            rollouts = sample_groups(
                sampler,
                problems,
                group_size=sampling.samples,
                max_tokens=sampling.max_tokens,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                top_k=sampling.top_k,
                seed=derive_seed(params.seed, "evaluate", name),
                stop=params.rollout.stop,
                play=play,
            )
            answered = [problems[group] for group in rollouts["group"]]
            rewards = score_rollouts(rollouts, answered, verifier, sampling.max_tokens)
            rollouts.write(samples_file(folder, "rollouts", name), fingerprint)
            write_rewards(samples_file(folder, "rewards", name), rewards, fingerprint)
            have_answers = all(map(verifier.is_built_in, problems))  # which a majority needs
            evaluation.sets[name] = summarise_set(
                problems,
                rollouts,
                rewards,
                sampling,
                total=stored.header["total"],
                split_by=params.evaluate.split_by,
                classes=verifier.answer_classes if have_answers else None,
            )
            evaluation.sets[name].picked_the_best = name == picked_by
        write_evaluation(folder, evaluation)
    return evaluation


def _require_columns(wanted: list[str], sets: EvalSets) -> None:
    columns = {name for each in sets.values() for problem in each.all() for name in problem.columns}
    for column in wanted:
        if column not in columns:
            raise UserError(
                f"No eval set has the column {column!r} to split by (evaluate.split_by). "
                f"Their columns are: {', '.join(sorted(columns)) or 'none'}."
            )
