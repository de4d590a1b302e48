"""Stored groups for people: finding some, and writing them as text or as a table's rows."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.questions import Questions
from rlvr.stages.printable import one_line, printable
from rlvr.stages.report.episodes import Episode
from rlvr.stages.report.groups import Group, Response, read_groups

UNWRAPPED = 10**9
OF_CONVERSATION = ("tool_calls", "tool_errors", "environment_reward", "prompt_messages", "messages")


@dataclass(frozen=True)
class Filter:
    """A response must meet each part that is given, by any one of its values, in any case."""

    problems: Sequence[str] = ()
    """The start of an id."""
    statuses: Sequence[str] = ()
    """The start of a status, so that `fault` finds every fault."""
    texts: Sequence[str] = ()
    """A part of the response, of any message of an episode, or of the prompt."""

    def responses(self, group: Group) -> list[Response]:
        if not _starts(group.question.id, self.problems):
            return []
        return [
            each
            for each in group.responses
            if _starts(each.reward.status, self.statuses)
            and any(_holds(text, self.texts) for text in (_prompt(group, each), *each.texts))
        ]


def find_groups(
    iterations: Sequence[IterationFiles], questions: Questions, wanted: Filter
) -> Iterator[Group]:
    """An iteration is read only once the ones before it have been used up."""
    for files in iterations:
        for group in read_groups(files, questions):
            if responses := wanted.responses(group):
                yield replace(group, shown=responses)


def as_text(group: Group, width: int) -> str:
    """Each line of the prompt and the responses starts with a bar, so none can pass for ours."""
    question = group.question
    facts = [f"iteration {group.iteration}, group {group.number}", f"problem {question.id}"]
    facts += [f"gold {question.answer}"] if question.answer else []
    facts.append(f"{group.right} of {len(group.responses)} right")
    lines = [one_line(" · ".join(facts)), *quoted(question.prompt, "  | ", width)]
    for each in group.shown:
        lines += [f"  {one_line(_verdict(each))}", *response_lines(each, width)]
    return "\n".join(lines)


def response_lines(response: Response, width: int) -> list[str]:
    if response.episode:
        return _transcript(response.episode, "    ", width)
    return quoted(response.text, "    | ", width)


def as_rows(group: Group) -> list[dict[str, Any]]:
    return [_row(group, each) | _episode_cells(each.episode) for each in group.shown]


def as_table(groups: Iterable[Group]) -> dict[str, list[Any]]:
    """In MLflow's form. A cell is plain text, so an episode's response is its transcript."""
    rows = []
    for group in groups:
        for each in group.shown:
            rows.append(_row(group, each))
            if episode := each.episode:
                text = "\n".join(_transcript(episode, "", UNWRAPPED))
                rows[-1].update(response=text, turns=episode.turns, stop_reason=episode.stop_reason)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return {"columns": columns, "data": [list(map(row.get, columns)) for row in rows]}


def _row(group: Group, each: Response) -> dict[str, Any]:
    return {
        "iteration": group.iteration,
        "prompt": _prompt(group, each),
        "response": each.text,
        "gold": group.question.answer,
        "status": each.reward.status,
        "reward": None if each.reward.masked else each.reward.reward,
        "advantage": each.advantage.advantage if each.advantage else None,
        "length": each.length,
        "finished": each.finished,
        "problem_id": group.question.id,
        "group": group.number,
        "sample": each.reward.sample,
    }


def _episode_cells(episode: Episode | None) -> dict[str, Any]:
    if not episode:
        return {}
    stored = {name: getattr(episode.conversation, name) for name in OF_CONVERSATION}
    return {"turns": episode.turns, "stop_reason": episode.stop_reason} | stored


def _prompt(group: Group, response: Response) -> str:
    return group.question.prompt if response.question is None else response.question


def _transcript(episode: Episode, indent: str, width: int) -> list[str]:
    lines = []
    for label, text, _ in episode.passages:
        lines.append(indent + one_line(label))
        lines += [] if text is None else quoted(text, f"{indent}  | ", width)
    return lines


def _verdict(response: Response) -> str:
    reward, advantage = response.reward, response.advantage
    facts = [f"sample {reward.sample}: {reward.status}"]
    facts.append("masked" if reward.masked else f"reward {reward.reward:.2f}")
    if advantage:
        facts.append("left out" if advantage.masked else f"advantage {advantage.advantage:+.2f}")
    facts.append(f"{response.length:,} tokens" + (", cut off" if response.is_cut else ""))
    facts += [response.episode.ending] if response.episode else []
    return " · ".join(facts)


def quoted(text: str, bar: str, width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(max(20, width - len(bar)), break_on_hyphens=False)
    lines = printable(text).split("\n")
    return [bar + part for line in lines for part in wrapper.wrap(line) or [""]]


def _starts(text: str, beginnings: Sequence[str]) -> bool:
    return not beginnings or text.casefold().startswith(tuple(map(str.casefold, beginnings)))


def _holds(text: str, parts: Sequence[str]) -> bool:
    return not parts or any(part.casefold() in text.casefold() for part in parts)
