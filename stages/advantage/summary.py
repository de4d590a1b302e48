"""What a batch looked like, in numbers and, where something is amiss, in words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from math import fsum
from statistics import fmean

from rlvr.stages.advantage.episode_figures import (
    TURN_LIMITS,
    are_episodes,
    are_sound,
    episode_counts,
    turn_limit,
)
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.draws import PLAIN, Drawn
from rlvr.stages.artifacts.samples import Advantage, Reward

MOSTLY_TRUNCATED = 0.9


def summarise(
    rollouts: Batch,
    rewards: Sequence[Reward],
    advantages: Sequence[Advantage],
    drawn: Drawn = PLAIN,
    sources: Mapping[str, str | None] = {},
) -> dict[str, float]:
    """Over all draws. A mean of nothing, as when every sample is masked, is left out.

    What describes the policy is taken from the uniformly drawn groups alone, since chosen problems
    pass half the time whatever it has learnt. `sources` has each problem's, by its id.
    """
    chosen = set(drawn.chosen)
    verdicts = [reward for reward in rewards if not reward.masked]
    graded = [reward for reward in verdicts if reward.group not in chosen]
    uniform = [group not in chosen for group in rollouts["group"]]
    measured = uniform if any(uniform) else [True] * len(uniform)
    measured = list(map(all, zip(measured, are_sound(rollouts), strict=True)))
    signal = {row.group for row in advantages if row.advantage != 0}
    series: dict[str, list[float]] = defaultdict(
        list,
        reward=[reward.reward for reward in graded],
        accuracy=[reward.score for reward in graded],
        masked=[reward.masked for reward in rewards],
        length=list(compress(rollouts["length"], measured)),
        truncated=[not finished for finished in compress(rollouts["finished"], measured)],
        entropy=_entropy(rollouts, measured),
        signal=[group in signal for group in {row.group for row in advantages}],
        anchor=[row.anchor for row in advantages[:1] if row.anchor is not None],
        chosen_accuracy=[reward.score for reward in verdicts if reward.group in chosen],
        retired=[drawn.retired] if drawn.retired else [],
    )
    series |= _of_episodes(rollouts, measured)
    for reward in graded:
        for name, value in reward.parts.items():
            series[f"reward_{name}"].append(value)
        for name, value in reward.logged.items():
            if isinstance(value, int | float):
                series[f"logged/{name}"].append(value)
        if source := sources.get(reward.problem_id or ""):
            series[f"accuracy_{source}"].append(reward.score)
    return {name: fmean(values) for name, values in series.items() if values}


def _entropy(rollouts: Batch, measured: Sequence[bool]) -> list[float]:
    """The mean surprise of sampled tokens estimates it without bias, and for free."""
    pairs = compress(zip(rollouts["logprobs"], rollouts["loss_mask"], strict=True), measured)
    surprise = fsum(-logprobs[mask].sum(dtype=float) for logprobs, mask in pairs)
    tokens = int(sum(compress(rollouts["length"], measured)))
    return [surprise / tokens] if tokens else []


def _of_episodes(rollouts: Batch, measured: Sequence[bool]) -> dict[str, list[float]]:
    """The turn limits' shares are of the same samples as `truncated`, and so are parts of it."""
    if not any(episodes := are_episodes(rollouts)):
        return {}
    stops = list(compress(rollouts["stop_reason"], measured))
    return {
        **episode_counts(rollouts, measured),
        "environment_faults": [not each for each in compress(are_sound(rollouts), episodes)],
        **{name: [stop == limit for stop in stops] for limit, name in TURN_LIMITS.items()},
    }


def pilot_line(summary: dict[str, float]) -> str:
    accuracy = summary.get("accuracy", summary.get("chosen_accuracy", 0))
    line = (
        f"pilot: accuracy {accuracy:.2f}, {summary['signal']:.0%} of groups have "
        f"signal, {summary.get('truncated', 0):.0%} of responses are truncated"
    )
    if "turns" in summary:
        line += (
            f"; an episode has {summary['turns']:.1f} turns, {summary['tool_calls']:.1f} tool "
            f"calls and {summary['tool_errors']:.1f} tool errors"
        )
    if faults := summary.get("environment_faults"):
        line += f"; {faults:.0%} of episodes have an environment fault"
    return line


def truncation_advice(summary: dict[str, float], max_tokens: int) -> str | None:
    if summary.get("truncated", 0) < MOSTLY_TRUNCATED:
        return None
    if limit := turn_limit(summary):
        return (
            f"{summary['truncated']:.0%} of responses were cut off, most often by {limit}. "
            f"For a new run, raise {limit}."
        )
    return (
        f"{summary['truncated']:.0%} of responses were cut off at {max_tokens} tokens. "
        "For a new run, raise rollout.max_tokens."
    )


def signal_advice(summary: dict[str, float]) -> str | None:
    """Why the batch teaches nothing, if it does not."""
    if summary["signal"] > 0:
        return None
    limit = turn_limit(summary) or "rollout.max_tokens"
    if summary.get("environment_faults") == 1:
        return "No group has signal, and every episode has a fault. `rlvr samples` shows which."
    if (accuracy := summary.get("accuracy", summary.get("chosen_accuracy"))) is None:
        return (
            "Every sample is masked, so there is no step. If a reward ran out of time, raise "
            "verify.timeout. For a new run, mend the verifier or reward that failed, or raise "
            f"{limit} if they were truncated."
        )
    if summary.get("truncated", 0) >= MOSTLY_TRUNCATED and accuracy < 0.5:
        cause = f"too hard for the length limit. For a new run, raise {limit}"
    elif accuracy < 0.5:
        cause = "too hard. For a new run, raise rollout.group_size, or take an easier data.train"
    else:
        cause = "too easy. For a new run, raise rollout.temperature, or take a harder data.train"
    return f"No group has signal at accuracy {accuracy:.2f}: the problems are {cause}."
