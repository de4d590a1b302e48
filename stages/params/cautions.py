"""Settings that are valid but cannot do what the user probably meant."""

from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.presets import PRESETS
from rlvr.stages.params.rollout import chooses
from rlvr.stages.params.settings import Params

RATIO_PARTS = ("ratio", "clip", "clip_low", "clip_high")
REPLACES = {
    "advantage.function": ["advantage.baseline", "advantage.scaling"],
    "advantage.gdpo": ["advantage.baseline", "advantage.scaling"],
    "update.loss": [f"update.{part}" for part in RATIO_PARTS],
}


def cautions(params: Params) -> list[str]:
    found = [text for phase in params.phases().values() for text in _of_phase(phase)]
    found += [text for phase in params.phases().values() for text in _of_selection(phase)]
    found += _of_lag(params)
    found += [
        f"The change after iteration {change.after} has no effect: train.iterations is "
        f"{params.train.iterations}."
        for change in params.train.changes
        if change.after >= params.train.length
    ]
    return list(dict.fromkeys(found))


def _of_lag(params: Params) -> list[str]:
    lagging = [phase for phase in params.phases().values() if phase.rollout.lag]
    if params.cluster.samplers and not lagging:
        return [
            "With rollout.lag: 0, cluster.samplers and cluster.workers take turns, and each side "
            "idles while the other works. Set rollout.lag: 1, or cluster.samplers: 0."
        ]
    if any(phase.update.mismatch_weights is False for phase in lagging):
        return [
            "With update.mismatch_weights: false, nothing corrects for the older policy that "
            "samples under rollout.lag: 1, so the gradient is biased."
        ]
    return []


def _of_selection(params: Params) -> list[str]:
    rollout, hadw, found = params.rollout, params.advantage.hadw, []
    if not chooses(params):
        unused = "rollout.beliefs_from has no effect without rollout.selection or retire_above."
        return [unused] if rollout.beliefs_from else []
    if rollout.uniform_prompts == rollout.prompts:
        found.append(
            f"rollout.uniform_share takes all {rollout.prompts} of rollout.prompts, so no problem "
            "is chosen or retired."
        )
    if not rollout.uniform_prompts:
        found.append(
            "With rollout.uniform_share: 0, an iteration whose problems are chosen has no accuracy "
            "or reward, only chosen_accuracy. evaluate.every still shows what is learnt."
        )
        if hadw.enabled and hadw.anchor != "fixed":
            found.append(
                "With rollout.uniform_share: 0, HA-DW's anchor cannot follow the policy: it stays "
                "where the last uniform draw left it, and HA-DW is off if there was none."
            )
    return found


def _of_phase(params: Params) -> list[str]:
    method, update, plain = params.method, params.update, PRESETS["grpo"]
    found, given = [], flatten(params.model_dump(include={"advantage", "update"}))
    differs = any(getattr(method, part) != getattr(plain, part) for part in RATIO_PARTS)
    is_ratio_variant = differs and not update.loss
    if is_ratio_variant and not update.importance_sampling:
        found.append(
            "With update.importance_sampling: false every ratio is 1, so the ratio and the "
            f"clipping of this algorithm ({params.algorithm}) have no effect."
        )
    if update.minibatches * update.epochs == 1:
        if is_ratio_variant:
            found.append(
                "With one optimizer step an iteration every ratio is 1, so the ratio and the "
                f"clipping of this algorithm ({params.algorithm}) have no effect. "
                "Set update.minibatches above 1."
            )
        if not update.importance_sampling:
            found.append(
                "update.importance_sampling: false changes nothing with one optimizer step an "
                "iteration. Set update.minibatches above 1."
            )
    if update.clip_low is not None and method.clip != "ppo":
        found.append(
            f"update.clip_low has no effect: the clip rule {method.clip!r} has no lower bound."
        )
    for key, replaced in REPLACES.items():
        if given[key] and any(given[each] is not None for each in replaced):
            found.append(f"{key} replaces {', '.join(replaced[:-1])} and {replaced[-1]}.")
    if update.warmup_iterations > params.train.length:
        found.append(
            "update.warmup_iterations exceeds train.iterations, so update.learning_rate is never "
            "reached."
        )
    return found
