"""Advice as sentences and as named numbers."""

import math

import numpy as np

from rlvr.stages.advise.best_size import CONFIDENCE, Choice
from rlvr.stages.advise.stage import Advice
from rlvr.stages.params.settings import Params

CONSTANTS = {
    "c1": "between prompts",
    "c2": "between responses, even with a perfect critic",
    "c3": "from having no critic",
}


def sentences(advice: Advice, params: Params) -> list[str]:
    estimate, lengths = advice.estimate, advice.lengths
    seen = f"accuracy {advice.accuracy:.2f}; {estimate.mixed} of {estimate.groups} groups"
    if not estimate.mixed:
        remedy = (
            "a larger --group-size, a higher rollout.max_tokens or an easier data.train"
            if advice.accuracy < 0.5
            else "a larger --group-size, a higher rollout.temperature or a harder data.train"
        )
        return [f"{seen} have signal, so there is no gradient to measure. Try {remedy}."]
    found = figures(advice)
    return [
        f"{seen} have signal",
        *(
            f"{name} = {found[name]:.4g} (standard error {found[f'{name}_error']:.4g}): "
            f"noise {source}"
            for name, source in CONSTANTS.items()
        ),
        f"best group size per sample: {_verdict(advice.per_sample)}",
        f"best group size per token, with prompts of {lengths.prompt:.0f} tokens and responses of "
        f"{lengths.response:.0f}: {_verdict(advice.per_token)}",
        *_bias(advice),
        f"rollout.group_size is {params.rollout.group_size}.{_caveat(params)}",
    ]


def figures(advice: Advice) -> dict[str, float]:
    """What the data leave open, such as a best size or an upper end, is left out."""
    estimate = advice.estimate
    found: dict[str, float] = {
        "accuracy": advice.accuracy,
        "groups": estimate.groups,
        "groups_with_signal": estimate.mixed,
        "prompt_tokens": advice.lengths.prompt,
        "response_tokens": advice.lengths.response,
    }
    for index, name in enumerate(CONSTANTS):
        found[name] = float(estimate.constants[index])
        found[f"{name}_error"] = math.sqrt(estimate.covariance[index, index])
    for name, choice in {"per_sample": advice.per_sample, "per_token": advice.per_token}.items():
        for part in ("best", "low", "high", "prompts_needed"):
            if (value := getattr(choice, part)) is not None:
                found[f"{name}_{part}"] = value
    return found


def _verdict(choice: Choice) -> str:
    reach = f"to {choice.high:.1f}" if choice.high else "or more"
    interval = f"({CONFIDENCE:.0%} interval {choice.low:.1f} {reach})"
    if choice.best:
        return f"{choice.best} {interval}"
    if choice.needs_at_least:
        return (
            f"the data cannot tell {interval}; it takes --prompts {choice.prompts_needed} or more"
        )
    return f"the data cannot tell {interval}; about --prompts {choice.prompts_needed} would"


def _bias(advice: Advice) -> list[str]:
    sides = {
        "hard": [point for point in advice.bias if point.pass_rate < 0.5],
        "easy": [point for point in advice.bias if point.pass_rate > 0.5],
    }
    lines = []
    for side, points in sides.items():
        if points:
            measured, theory = np.average(
                [(point.measured, point.theory) for point in points],
                axis=0,
                weights=[point.prompts * point.mixed for point in points],
            )
            lines.append(
                f"bias of the baseline in mixed groups of {advice.bias_group_size}, on {side} "
                f"prompts ({sum(point.prompts for point in points)}): {measured:+.3f} measured, "
                f"{theory:+.3f} in theory"
            )
    return lines


def _caveat(params: Params) -> str:
    method = params.method
    departures = {
        "std scaling": method.scaling == "std" and not params.advantage.function,
        "advantage.function": bool(params.advantage.function),
        "HA-DW": params.advantage.hadw.enabled,
        "dynamic sampling": method.dynamic_sampling,
        "a normaliser that depends on length": method.normaliser in ("response_mean", "tokens"),
    }
    if present := [name for name, applies in departures.items() if applies]:
        return f" The law is exact for rloo, and a guide with {', '.join(present)}."
    return ""
