"""Results in words, for the terminal and the report."""

from rlvr.stages.advantage.episode_figures import turn_limit
from rlvr.stages.evaluate.estimates import Estimate
from rlvr.stages.evaluate.results import BY_SOURCE, SetResult

OFTEN_TRUNCATED = 0.25
"""Warn when at least this share of responses is truncated."""


def with_interval(estimate: Estimate, sign: str = "") -> str:
    """Such as "0.470 (0.413 to 0.527)". With `sign="+"`, positive numbers show their sign."""
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def result_line(result: SetResult) -> str:
    pass_and_majority = [
        f"{name} {each.value:.3f}"
        for name, each in result.estimates().items()
        if name.endswith(f"@{result.samples}")
    ]
    figures = [
        f"accuracy {with_interval(result.accuracy)}",
        *pass_and_majority,
        f"{result.coverage} problems",
        _length_figures(result),
    ]
    return ", ".join(figures) + flattery(result)


def _length_figures(result: SetResult) -> str:
    if result.turns is None:
        return f"{result.truncated:.0%} truncated at {result.max_tokens:,} tokens"
    stops = ", ".join(f"{reason} {count:,}" for reason, count in result.stop_reasons.items())
    return (
        f"{result.truncated:.0%} truncated, up to {result.max_tokens:,} tokens; an episode has "
        f"{result.turns:.1f} turns, {result.tool_calls:.1f} tool calls and "
        f"{result.tool_errors:.1f} tool errors; stops: {stops}"
    )


def flattery(result: SetResult) -> str:
    """To follow any figure of that set."""
    return (
        "; this set picked the best policy, so the score flatters" if result.picked_the_best else ""
    )


def split_lines(result: SetResult, *, only_sources: bool = False) -> list[str]:
    return [
        f"  {column} {each.value!r}: {with_interval(each.accuracy)}, n = {each.problems:,}"
        for column, slices in result.splits.items()
        if column == BY_SOURCE or not only_sources
        for each in slices
    ]


def no_verdict_warning(name: str, result: SetResult) -> str | None:
    if not result.no_verdict:
        return None
    failed = "the verifier" if result.turns is None else "the environment or the verifier"
    return (
        f"{result.no_verdict:,} of {result.problems * result.samples:,} samples of {name} have no "
        f"verdict, because {failed} failed. They count as wrong; their status says why."
    )


def truncation_warning(name: str, result: SetResult, setting: str) -> str | None:
    if result.truncated < OFTEN_TRUNCATED:
        return None
    if limit := turn_limit(result.metrics()):
        return (
            f"{result.truncated:.0%} of the samples of {name} were cut off, most often by {limit}, "
            f"so its accuracy measures brevity as well as skill. For a new run, raise {limit}."
        )
    return (
        f"{result.truncated:.0%} of the samples of {name} were cut off at {result.max_tokens:,} "
        f"tokens, so its accuracy measures brevity as well as skill. Raise {setting} to tell which."
    )
