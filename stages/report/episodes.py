"""An episode as people read it: passages of text, each under a label of ours."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rlvr.stages.artifacts.batch import Batch, Conversation
from rlvr.stages.report.clipping import CHARACTERS, clipped, fair_share

Message = dict[str, Any]
MOST_PASSAGES, ROOM = 16, 2 * CHARACTERS
PLAIN_NAME = re.compile(r"[\w.-]{1,40}", re.ASCII)
"""A model can make up a tool's name, so no other name goes into a label."""


class Passage(NamedTuple):
    label: str
    text: str | None
    """None where the label stands alone."""
    is_error: bool = False


@dataclass(frozen=True)
class Episode:
    conversation: Conversation
    turns: int
    stop_reason: str
    passages: tuple[Passage, ...]

    @property
    def ending(self) -> str:
        return f"{self.turns:,} turn{'' if self.turns == 1 else 's'} · stop: {self.stop_reason}"

    def question(self, stored: str) -> str:
        """The environment may have replaced the problem's own prompt, or added to it."""
        prompt = self.conversation.messages[: self.conversation.prompt_messages]
        if not prompt or f"\n\n{stored}".endswith(f"\n\nuser: {prompt[-1]['content']}"):
            return stored  # which has the whole chat
        follows_the_problem = len(prompt) > 1 and prompt[-2]["role"] == "user"
        return "\n\n".join(each["content"] for each in prompt[-2 if follows_the_problem else -1 :])

    def opened_by(self, question: str) -> "Episode":
        """For one that began otherwise than its group."""
        return replace(self, passages=(Passage("its own opening", question), *self.passages))

    def shortened(self) -> "Episode":
        kept, half = self.passages, MOST_PASSAGES // 2
        if (surplus := len(kept) - MOST_PASSAGES) > 1:
            kept = (*kept[:half], Passage(f"[… {surplus:,} parts left out …]", None), *kept[-half:])
        most = fair_share([len(each.text or "") for each in kept], ROOM)
        short = (each._replace(text=each.text and clipped(each.text, most)) for each in kept)
        return replace(self, passages=tuple(short))


def read_episodes(rollouts: Batch) -> list[Episode | None]:
    """None for each single turn."""
    return [_episode(rollouts, row) for row in range(len(rollouts))]


def _episode(rollouts: Batch, row: int) -> Episode | None:
    if not (conversation := rollouts.conversation(row)):
        return None
    passages = tuple(_passages(conversation.replies))
    return Episode(conversation, rollouts["turns"][row], rollouts["stop_reason"][row], passages)


def _passages(replies: Sequence[Message]) -> Iterator[Passage]:
    last = max((n for n, each in enumerate(replies) if each["role"] == "assistant"), default=-1)
    for place, message in enumerate(replies):
        if message["role"] == "assistant":
            yield from _turn(message)
        else:
            yield _observation(message, was_seen=place < last)


def _turn(message: Message) -> Iterator[Passage]:
    calls = message.get("tool_calls") or []
    if reasoning := message.get("reasoning_content"):
        yield Passage("assistant, reasoning", reasoning)
    if message["content"] or not (calls or reasoning):
        yield Passage("assistant", message["content"])
    for call in calls:
        yield _call(call)


def _call(call: Message) -> Passage:
    if "error" in call:
        text = f"{call.get('text', '')}\n({call['error']})"
        return Passage("assistant, half-formed tool call", text, is_error=True)
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    listed = ", ".join(f"{key}={_argument(value)}" for key, value in arguments.items())
    return Passage("assistant, tool call", f"{name}({listed})")


def _argument(value: object) -> str:
    """A program keeps its lines."""
    if isinstance(value, str) and "\n" in value:
        return f'"""\n{value}"""'
    return json.dumps(value, ensure_ascii=False)


def _observation(message: Message, was_seen: bool) -> Passage:
    name, is_error = message.get("name") or "", bool(message.get("error"))
    label = [f"{message['role']} {name}" if PLAIN_NAME.fullmatch(name) else message["role"]]
    label += ["error"] if is_error else []
    label += [] if was_seen else ["not shown to the model"]
    return Passage(", ".join(label), message["content"], is_error)
