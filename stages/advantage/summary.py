"""What a batch looked like, in numbers and, where something is amiss, in words."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum
from statistics import fmean

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.samples import Advantage, Reward

MOSTLY_TRUNCATED = 0.9


def summarise(
    rollouts: Batch, rewards: Sequence[Reward], advantages: Sequence[Advantage]
) -> dict[str, float]:
    """Over all draws. A mean of nothing, as when every sample is masked, is left out."""
    graded = [reward for reward in rewards if not reward.masked]
    signal = {row.group for row in advantages if row.advantage != 0}
    series: dict[str, list[float]] = defaultdict(
        list,
        reward=[reward.reward for reward in graded],
        accuracy=[reward.score for reward in graded],
        masked=[reward.masked for reward in rewards],
        length=rollouts["length"],
        truncated=[not finished for finished in rollouts["finished"]],
        entropy=[_entropy(rollouts)],
        signal=[group in signal for group in {row.group for row in advantages}],
        anchor=[row.anchor for row in advantages[:1] if row.anchor is not None],
    )
    for reward in graded:
        for name, value in reward.parts.items():
            series[f"reward_{name}"].append(value)
    return {name: fmean(values) for name, values in series.items() if values}


def _entropy(rollouts: Batch) -> float:
    """The mean surprise of sampled tokens estimates it without bias, and for free."""
    pairs = zip(rollouts["logprobs"], rollouts["loss_mask"], strict=True)
    surprise = fsum(-logprobs[mask].sum(dtype=float) for logprobs, mask in pairs)
    return surprise / int(sum(rollouts["length"]))


def truncation_advice(summary: dict[str, float], max_tokens: int) -> str | None:
    if summary["truncated"] < MOSTLY_TRUNCATED:
        return None
    return (
        f"{summary['truncated']:.0%} of responses were cut off at {max_tokens} tokens. "
        "For a new run, raise rollout.max_tokens."
    )


def signal_advice(summary: dict[str, float]) -> str | None:
    """Why the batch teaches nothing, if it does not."""
    if summary["signal"] > 0:
        return None
    if "accuracy" not in summary:
        return (
            "Every sample is masked, so there is no step. If a reward ran out of time, raise "
            "verify.timeout. For a new run, mend the verifier or reward that failed, or raise "
            "rollout.max_tokens if they were truncated."
        )
    if summary["truncated"] >= MOSTLY_TRUNCATED:
        cause = "too hard for the length limit. For a new run, raise rollout.max_tokens"
    elif summary["accuracy"] < 0.5:
        cause = "too hard. For a new run, raise rollout.group_size, or take an easier data.train"
    else:
        cause = "too easy. For a new run, raise rollout.temperature, or take a harder data.train"
    return f"No group has signal at accuracy {summary['accuracy']:.2f}: the problems are {cause}."
