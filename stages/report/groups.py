"""The training groups: a few numbers for all of them, and the full text of some."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, repeat
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.questions import Question, Questions
from rlvr.stages.artifacts.samples import Advantage, Reward, read_advantages, read_rewards
from rlvr.stages.report.clipping import clipped
from rlvr.stages.report.episodes import Episode, read_episodes
from rlvr.stages.report.published import StoredRun

Item = TypeVar("Item")
# These bound the page's size, however long the run.
ITERATIONS, GROUPS, RESPONSES = 5, 6, 16


class GroupFacts(NamedTuple):
    iteration: int
    pass_rate: float | None
    """The mean task score; None if no sample has a verdict."""
    has_signal: bool
    raised: list[float]
    """HA-DW's weights on the samples whose advantage is positive."""
    lowered: list[float]


class Response(NamedTuple):
    text: str
    length: int
    finished: bool
    reward: Reward
    advantage: Advantage | None
    """None until the iteration has got that far."""
    episode: Episode | None = None
    question: str | None = None
    """Where an episode's is not its group's."""

    @property
    def is_cut(self) -> bool:
        return not (self.finished or (self.episode and self.episode.conversation.fault is not None))

    @property
    def texts(self) -> tuple[str, ...]:
        """All that is shown of it."""
        passages = self.episode.passages if self.episode else ()
        return (self.text, *(each.text or "" for each in passages))

    def shortened(self) -> "Response":
        return self._replace(
            text=clipped(self.text),
            episode=self.episode and self.episode.shortened(),
            question=self.question and clipped(self.question),
        )


@dataclass(frozen=True)
class Group:
    iteration: int
    number: int
    question: Question
    responses: list[Response]
    shown: list[Response]

    @property
    def right(self) -> int:
        return sum(each.reward.correct for each in self.responses)


def read_groups(files: IterationFiles, questions: Questions) -> list[Group]:
    """Those that have been graded: a run under way may have drawn more."""
    rollouts, rewards = files.rollouts(), files.read("rewards", read_rewards)
    advantages = files.read("advantages", read_advantages) if files.draws("advantages") else []
    columns = (rollouts[name] for name in ("text", "length", "finished"))
    responses = map(
        Response, *columns, rewards, chain(advantages, repeat(None)), read_episodes(rollouts)
    )
    groups = {n: list(each) for n, each in groupby(responses, lambda each: each.reward.group)}
    ids = dict(zip(rollouts["group"], rollouts["problem_id"], strict=True))
    asked = questions.with_ids(ids[number] for number in groups)
    return [
        _group(files.iteration, number, question, members)
        for (number, members), question in zip(groups.items(), asked, strict=True)
    ]


def _group(iteration: int, number: int, stored: Question, members: list[Response]) -> Group:
    """Its question is the first opening. An environment may open each episode differently."""
    openings = {
        place: each.episode.question(stored.prompt)
        for place, each in enumerate(members)
        if each.episode and each.episode.conversation.messages
    }
    prompt = next(iter(openings.values()), stored.prompt)
    for place, opening in openings.items():
        if opening != prompt and (episode := members[place].episode):
            own = episode.opened_by(opening)
            members[place] = members[place]._replace(episode=own, question=opening)
    return Group(iteration, number, stored._replace(prompt=prompt), members, members)


def survey(run: StoredRun) -> tuple[list[GroupFacts], Counter[str]]:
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


def shown_groups(run: StoredRun) -> dict[int, list[Group]]:
    """For iterations from the first to the last."""
    chosen = spread(list(run.summaries), ITERATIONS)
    return {n: a_few(read_groups(run.files(n), run.questions), GROUPS, RESPONSES) for n in chosen}


def a_few(groups: Sequence[Group], most: int, responses: int) -> list[Group]:
    """From the hardest to the easiest, each from its best response to its worst, and clipped."""

    def shortened(group: Group) -> Group:
        ranked = sorted(group.responses, key=_standing, reverse=True)
        shown = [each.shortened() for each in spread(ranked, responses)]
        question = group.question._replace(
            prompt=clipped(group.question.prompt), answer=clipped(group.question.answer)
        )
        return replace(group, question=question, shown=shown)

    by_score = sorted(groups, key=lambda group: sum(each.reward.score for each in group.responses))
    return list(map(shortened, spread(by_score, most)))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]


def _facts(group: list[tuple[Reward, Advantage]]) -> GroupFacts:
    scores = [reward.score for reward, _ in group if not reward.masked]
    raised = [row.weight for _, row in group if row.advantage > 0]
    lowered = [row.weight for _, row in group if row.advantage < 0]
    pass_rate = fmean(scores) if scores else None
    return GroupFacts(group[0][0].iteration, pass_rate, bool(raised or lowered), raised, lowered)


def _standing(response: Response) -> float:
    return response.advantage.advantage if response.advantage else response.reward.reward
