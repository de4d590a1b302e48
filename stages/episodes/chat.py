"""The ids that the policy does not write: an episode's opening, and what lies between two turns.

The conversation is never rendered again. The template is shown a made-up turn and then the
observation, and only what it writes after that turn is tokenised.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.episodes import calls
from rlvr.stages.episodes.escaping import CUT, EscapingEncoder, any_of
from rlvr.stages.episodes.terms import ERROR, Fault, Message, Schema
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams, SourceParams
from rlvr.stages.prepare.framing import framed_messages
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.rollout.engine import Completion
from rlvr.stages.rollout.stop_strings import decoded
from rlvr.stages.verify.think import after_reasoning, opens_reasoning

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SAID, _SEEN = "Xsaid", "Xseen"
_QUESTION = {"role": "user", "content": "Xasked"}
NO_TOOLS = (
    "The model's chat template {why}, so it cannot be offered tools. Use a text protocol: "
    "rollout.environment with rollout.stop, such as builtin:calculator (docs/episodes.md)."
)


class Opening(NamedTuple):
    ids: list[int] | None
    """None for a text far too long to be worth tokenising."""
    opens_think: bool
    messages: list[Message]
    prefill: str


class Bridge(NamedTuple):
    ids: list[int]
    opens_think: bool


class Chat(EscapingEncoder):
    def __init__(
        self,
        data: DataParams,
        tokenizer: "PreTrainedTokenizerBase",
        stop_tokens: frozenset[int],
        tools: list[Schema],
    ) -> None:
        options = data.chat_options | ({"tools": tools} if tools else {})
        super().__init__(data.model_copy(update={"chat_options": options}), tokenizer)
        ends = any_of(text for text, id in self._markers.items() if id in stop_tokens)
        self._turn_ends = re.compile(ends)
        self._closing = re.compile(rf"\A(?:\s|{any_of(self._markers)})*?(?:{ends})")
        self._is_described = self.is_chat and bool(getattr(tokenizer, "response_template", None))
        self.tools = tools
        self._format = self._find_format()

    def opening(self, entry: Entry, messages: list[Message] | None) -> Opening:
        """The environment's `messages` stand in for the row's prompt, and are framed as that is."""
        if messages is None and not entry.problem.prompt:
            raise Fault(ERROR, "returned None from reset, and the row has no prompt")
        if messages is not None and not any(each["role"] == "user" for each in messages):
            raise Fault(ERROR, "returned no message with the role user from reset")
        own = entry if messages is None else entry.changed(prompt=messages)
        safe = entry if messages is None else entry.changed(prompt=self._as_text(messages))
        try:
            ids, opens_think = next(self.encode([safe]))
        except UserError as error:
            raise Fault(ERROR, f"opened with {str(error).removesuffix('.')}") from None
        framed = framed_messages(own, self.data)
        prefill = framed.pop()["content"] if framed[-1]["role"] == "assistant" else ""
        return Opening(ids, opens_think, framed, prefill)

    def message(
        self, completion: Completion, before: list[int], prefill: str, opens_think: bool
    ) -> Message:
        """What the environment is told of the turn that follows the ids `before`."""
        text = prefill + completion.text(self.tokenizer)
        message: Message = {"role": "assistant", "content": text}
        parsed: Message = {"tool_calls": []}
        if self._is_described:
            whole = decoded(self.tokenizer, completion.token_ids.tolist())
            context = decoded(self.tokenizer, before)
            parsed = calls.as_described(self.tokenizer, whole, context, self.tools)
        elif self._format:
            start = after_reasoning(text, opens_think, self.marks)  # a call there is only a thought
            said, found = self._format(text[start:])
            parsed = {"content": text[:start] + said, "tool_calls": found}
        if not self.tools:  # the environment reads the text itself, whatever that looks like
            parsed = {"tool_calls": [call for call in parsed["tool_calls"] if "error" not in call]}
        return message | parsed if parsed["tool_calls"] else message

    def bridge(
        self, entry: Entry, turn: Message, observation: list[Message], is_closed: bool
    ) -> Bridge:
        """From the end of a turn to the start of the next. `is_closed`: by a stop token."""
        if not self.is_chat:
            text = self._without_markers("".join(message["content"] for message in observation))
        else:
            text = self._after_a_turn(entry, self._as_text(observation), "tool_calls" in turn)
            text = self._closing.sub("", text) if is_closed else text
        return Bridge(self._tokenise([CUT + text])[0], opens_reasoning(text, "", self.marks))

    def _after_a_turn(self, entry: Entry, messages: list[Message], has_calls: bool) -> str:
        messages = [_for_the_template(message, place) for place, message in enumerate(messages)]
        probes = [each | {"content": f"{_SEEN}{n}X"} for n, each in enumerate(messages)]
        for turn in _made_up_turns(messages, has_calls):
            shown = self._after(entry, turn, probes)
            shows_all = shown is not None and all(each["content"] in shown for each in probes)
            if shows_all and (text := self._after(entry, turn, messages)) is not None:
                return text
        if any(message["role"] == "tool" for message in messages) and not self.tools:
            as_users = [{"role": "user", "content": "\n".join(m["content"] for m in messages)}]
            return self._after_a_turn(entry, as_users, has_calls)  # it knows no such role
        roles = ", ".join(message["role"] for message in messages[:8]) or "no message"
        raise Fault(ERROR, f"answered with what the model's chat template does not take: {roles}")

    def _after(self, entry: Entry, turn: Message, messages: list[Message]) -> str | None:
        try:
            chat = self._templated(entry, [_QUESTION, turn, *messages], add_generation_prompt=True)
        except UserError:
            return None
        _, found, text = chat.partition(_SAID)
        if found and "tool_calls" in turn:  # the rest of the call is the policy's to write
            end = self._turn_ends.search(text)
            return text[end.start() :] if end else None
        return text if found else None

    def _find_format(self) -> calls.Format | None:
        """The one that reads back a call which the template itself has written."""
        entry = Entry(Problem("", "math", "Xasked", ""), "A trial", SourceParams(path="-"))
        if self.tools and self.tools[0]["function"]["name"] not in self.render(entry):
            raise UserError(NO_TOOLS.format(why="shows none" if self.is_chat else "is not in use"))
        call = calls.call_of("Xtool", {"text": _SAID})
        written = self._written(entry, call)
        found = next((each for each in calls.FORMATS if each(written)[1] == [call]), None)
        if self.tools and not (found or self._is_described):
            why = "writes calls in an unknown format, and its tokenizer has no response_template"
            raise UserError(NO_TOOLS.format(why=why))
        return found

    def _written(self, entry: Entry, call: Message) -> str:
        """A turn with that call, as the template writes it."""
        made = [call | {"id": _call_id(0)}]
        turn: Message = {"role": "assistant", "content": "", "tool_calls": made}
        try:
            before = self._templated(entry, [_QUESTION], add_generation_prompt=True)
            chat = self._templated(entry, [_QUESTION, turn])
        except UserError:
            return ""
        own = chat.removeprefix(before) if chat.startswith(before) else chat.partition("Xasked")[2]
        end = self._turn_ends.search(own, own.find(_SAID))
        return own[: end.start() if end else None] if self.is_chat else ""


def _for_the_template(message: Message, place: int) -> Message:
    plain = {key: value for key, value in message.items() if key != "error"}
    return plain | {"tool_call_id": _call_id(place)} if message["role"] == "tool" else plain


def _made_up_turns(messages: list[Message], has_calls: bool) -> Iterator[Message]:
    """Some templates show a result only after its call, and some take only one call a turn."""
    said: Message = {"role": "assistant", "content": _SAID}
    if not has_calls:
        yield said
    if results := [message for message in messages if message["role"] == "tool"]:
        made = [
            calls.call_of(each.get("name", "tool"), {"text": _SAID} if each is results[-1] else {})
            | {"id": each["tool_call_id"]}
            for each in results
        ]
        yield from (said | {"content": "", "tool_calls": each} for each in (made, made[-1:]))
    yield said


def _call_id(place: int) -> str:
    return f"call{place:05}"  # Mistral's template wants nine characters
