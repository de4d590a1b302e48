"""The training groups: a few numbers for all of them, and the full text of some."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlvr.stages.artifacts.batch import Rollout
from rlvr.stages.artifacts.problems import Problem, ProblemSet
from rlvr.stages.artifacts.samples import Advantage, Reward, read_advantages, read_rewards
from rlvr.stages.report.published import PublishedRun

Item = TypeVar("Item")
# These bound the page's size, however long the run.
ITERATIONS, GROUPS, RESPONSES, CHARACTERS = 5, 6, 16, 2400


class GroupFacts(NamedTuple):
    iteration: int
    pass_rate: float | None
    """The mean task score; None if no sample has a verdict."""
    has_signal: bool
    raised: list[float]
    """HA-DW's weights on the samples whose advantage is positive."""
    lowered: list[float]


class Response(NamedTuple):
    rollout: Rollout
    reward: Reward
    advantage: Advantage


@dataclass(frozen=True)
class ShownGroup:
    problem: Problem
    responses: list[Response]

    @property
    def right(self) -> int:
        return sum(each.reward.correct for each in self.responses)

    @property
    def prompt(self) -> str:
        prompt = self.problem.prompt
        if isinstance(prompt, str):
            return prompt
        if len(prompt) == 1:
            return prompt[0]["content"]
        return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)

    @property
    def shown(self) -> list[Response]:
        ranked = sorted(self.responses, key=lambda each: -each.advantage.advantage)
        return spread(ranked, RESPONSES)


def survey(run: PublishedRun) -> tuple[list[GroupFacts], Counter[str]]:
    """Every group of the run, and how often each status occurred."""
    facts: list[GroupFacts] = []
    statuses: Counter[str] = Counter()
    for iteration in run.summaries:
        files = run.files(iteration)
        rewards = files.read("rewards", read_rewards)
        statuses.update(reward.status for reward in rewards)
        rows = zip(rewards, files.read("advantages", read_advantages), strict=True)
        facts += [_facts(list(group)) for _, group in groupby(rows, lambda row: row[0].group)]
    return facts, statuses


def shown_groups(run: PublishedRun) -> dict[int, list[ShownGroup]]:
    """For iterations from the first to the last, groups from the hardest to the easiest."""
    problems = ProblemSet(run.artifacts / "problems" / "train.parquet")
    return {n: _groups(run, n, problems) for n in spread(list(run.summaries), ITERATIONS)}


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]


def clipped(text: str) -> str:
    """The end stays, since the answer is there."""
    if len(text) <= CHARACTERS:
        return text
    half = CHARACTERS // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def _facts(group: list[tuple[Reward, Advantage]]) -> GroupFacts:
    scores = [reward.score for reward, _ in group if not reward.masked]
    raised = [row.weight for _, row in group if row.advantage > 0]
    lowered = [row.weight for _, row in group if row.advantage < 0]
    pass_rate = fmean(scores) if scores else None
    return GroupFacts(group[0][0].iteration, pass_rate, bool(raised or lowered), raised, lowered)


def _groups(run: PublishedRun, iteration: int, problems: ProblemSet) -> list[ShownGroup]:
    files = run.files(iteration)
    responses = map(
        Response,
        files.rollouts(),
        files.read("rewards", read_rewards),
        files.read("advantages", read_advantages),
    )
    groups = [list(group) for _, group in groupby(responses, lambda each: each.rollout.group)]
    groups.sort(key=lambda group: sum(each.reward.score for each in group))
    chosen = spread(groups, GROUPS)
    asked = problems.with_ids([group[0].rollout.problem_id for group in chosen])
    return list(map(ShownGroup, asked, chosen))
