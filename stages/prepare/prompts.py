"""From a problem's prompt to the token ids that the model is given."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import DataParams, SourceParams
from rlvr.stages.policy.tokenizer import generation_prompt, model_marks
from rlvr.stages.prepare.formatted_chats import FormattedChats
from rlvr.stages.prepare.framing import framed_messages
from rlvr.stages.prepare.layouts import Entry, as_messages
from rlvr.stages.verify.marks import unusual
from rlvr.stages.verify.think import opens_reasoning, starts_with_reasoning
from rlvr.stages.verify.turns import prompt_text

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BATCH = 512
CHARACTERS_PER_TOKEN = 256
"""More than any real text reaches, so a prompt that long need not be tokenised to be refused."""
TODAY = datetime(2025, 1, 1)
"""For templates that write the date into the prompt, which would change the ids every day."""
ROW_OPTIONS = "chat_template_kwargs"
FIXED = ("chat_template", "messages", "tokenize", "add_generation_prompt", "continue_final_message")
"""A row cannot set these."""
UNWRAPPED = (
    "the prompt is a whole chat already, so no template, system prompt or example is added to it. "
    "To use those, name a column that holds the bare question in the source's prompt_column."
)
FOREIGN = (
    "the prompt is a whole chat in other marks than this model's, and is given as it stands. "
    "For the model's own template, name a column that holds the bare question in the source's "
    "prompt_column."
)


class Encoded(NamedTuple):
    ids: list[int] | None
    """None for a text far too long to be worth tokenising."""
    opens_think: bool


class _Rendered(NamedTuple):
    text: str
    reply: str
    """The end of the text, as far as it belongs to the assistant's turn."""
    is_templated: bool
    """A chat template writes its own special tokens, BOS among them."""


class PromptEncoder:
    def __init__(self, data: DataParams, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.data, self.tokenizer = data, tokenizer
        self.is_chat = data.use_chat_template and bool(tokenizer.chat_template)
        self.marks = unusual(model_marks(tokenizer))
        self._opening = self._added_opening()
        self._formatted = FormattedChats(generation_prompt(tokenizer))
        self._shared: dict[int, int] = {}
        self._warnings: dict[str, str] = {}

    def unused_options(self) -> list[str]:
        return [name for name in self.data.chat_options if not self._is_mentioned(name)]

    def warnings(self) -> list[str]:
        """About the prompts encoded so far, each with its first case."""
        return [f"{where}: {warning}" for warning, where in self._warnings.items()]

    def encode(self, entries: Sequence[Entry]) -> Iterator[Encoded]:
        longest = CHARACTERS_PER_TOKEN * self.data.max_prompt_tokens
        for start in range(0, len(entries), BATCH):
            prompts = [self._render(entry) for entry in entries[start : start + BATCH]]
            batch = self._tokenise([p.text if len(p.text) <= longest else "" for p in prompts])
            for (text, reply, is_templated), ids in zip(prompts, batch, strict=True):
                complete = self._completed(ids, is_templated) if len(text) <= longest else None
                yield Encoded(complete, opens_reasoning(text, reply, self.marks))

    def render(self, entry: Entry) -> str:
        return self._render(entry).text

    def entry_of(self, problem: Problem, sources: Iterable[SourceParams]) -> Entry | None:
        """A stored problem does not name the source whose template framed it. So each is tried."""
        entries = (Entry(problem, f"problem {problem.id}", source) for source in sources)
        return next((e for e in entries if next(self.encode([e])).ids == problem.prompt_ids), None)

    def _render(self, entry: Entry) -> _Rendered:
        messages = framed_messages(entry, self.data)
        opened = messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
        if not self.is_chat:
            text = "\n\n".join(message["content"] for message in messages)
            return _Rendered(text, opened or self._formatted.reply(text), False)
        if formatted := self._as_formatted(entry, messages):
            return _Rendered(formatted + opened, self._formatted.reply(formatted) + opened, False)
        if messages[-1]["role"] != "assistant":
            return _Rendered(self._templated(entry, messages, add_generation_prompt=True), "", True)
        start = self._templated(entry, messages[:-1], add_generation_prompt=True)
        if opened.strip() and not starts_with_reasoning(opened, self.marks):
            text = self._templated(entry, messages, continue_final_message=True)
            asked = prompt_text(entry.problem).strip()
            return _Rendered(text, text.rpartition(asked)[2] if asked in text else opened, True)
        # Templates drop a message's reasoning, or put an empty block before it.
        if opened.strip() and opens_reasoning(start, "", self.marks):
            start = start.rstrip().removesuffix(starts_with_reasoning(opened, self.marks))
        return _Rendered(start + opened, opened, True)

    def _as_formatted(self, entry: Entry, messages: list[dict[str, str]]) -> str | None:
        """The prompt, if it or the template around it is a whole chat already."""
        own = [each for each in as_messages(entry.problem.prompt) if each["role"] != "assistant"]
        asked = [each["content"] for each in messages if each["role"] == "user"][-1]
        texts = [own[0]["content"], asked] if len(own) == 1 else []
        text = next(filter(self._formatted.is_one, texts), None)
        if text is None:
            return None
        if text != asked or self.data.examples or self.data.system_prompt is not None:
            self._warnings.setdefault(UNWRAPPED, entry.where)
        if self._formatted.is_foreign(text):
            self._warnings.setdefault(FOREIGN, entry.where)
        return self._formatted.opened(text)

    def _templated(self, entry: Entry, messages: list[dict[str, str]], **ending: bool) -> str:
        options: dict[str, Any] = {"strftime_now": TODAY.strftime, **self.data.chat_options}
        options |= self._own_options(entry) | {"tokenize": False, "add_generation_prompt": False}
        options |= ending
        try:
            return str(self.tokenizer.apply_chat_template(messages, **options))
        except Exception as error:  # A template is a program, and can raise anything.
            raise UserError(
                f"{entry.where}: the model's chat template refuses this prompt ({error}). "
                "Check its roles, data.system_prompt and data.chat_options."
            ) from error

    def _own_options(self, entry: Entry) -> dict[str, Any]:
        """A row's variables for the template, which win over data.chat_options."""
        options = entry.problem.columns.get(ROW_OPTIONS) or {}
        if isinstance(options, str):  # As a CSV cell has to hold them.
            with suppress(ValueError, RecursionError):
                options = json.loads(options)
        if not isinstance(options, dict):
            raise UserError(
                f"{entry.where}: {ROW_OPTIONS} is no mapping, such as "
                '{"enable_thinking": false}. Mend it, or remove it and set data.chat_options.'
            )
        # Parquet gives a row nulls for the keys that only other rows have.
        given = {name: value for name, value in options.items() if value is not None}
        usable = {
            n: value for n, value in given.items() if self._is_mentioned(n) and n not in FIXED
        }
        for name in sorted(given.keys() - usable.keys()):
            unused = f"{name[:40]!r} in {ROW_OPTIONS} has no effect on the model's chat template."
            self._warnings.setdefault(unused, entry.where)
        return usable

    def _is_mentioned(self, name: str) -> bool:
        return self.is_chat and name in str(self.tokenizer.chat_template)

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )["input_ids"]
        return ids

    def _completed(self, ids: list[int], is_templated: bool) -> list[int]:
        if not is_templated and ids[: len(self._opening)] != self._opening:
            ids = self._opening + ids
        # One int object per token of the vocabulary, not per use: a fifth of the memory.
        return list(map(self._shared.setdefault, ids, ids))

    def _added_opening(self) -> list[int]:
        """What the tokenizer puts before a text. What it puts after one would end the prompt."""
        bare, full = self._tokenise(["a"])[0], self.tokenizer("a")["input_ids"]
        return list(full[: full.index(bare[0])]) if bare else []
