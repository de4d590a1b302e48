"""From a problem's prompt to the token ids that the model is given."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import PLACEHOLDER, DataParams
from rlvr.stages.prepare.layouts import Entry, as_messages

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BATCH = 512
CHARACTERS_PER_TOKEN = 256
"""More than any real text reaches, so a prompt that long need not be tokenised to be refused."""
TODAY = datetime(2025, 1, 1)
"""For templates that write the date into the prompt, which would change the ids every day."""


class Encoded(NamedTuple):
    ids: list[int] | None
    """None for a text far too long to be worth tokenising."""
    opens_think: bool


class PromptEncoder:
    def __init__(self, data: DataParams, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.data, self.tokenizer = data, tokenizer
        self.is_chat = data.use_chat_template and bool(tokenizer.chat_template)
        # A chat template writes its own special tokens, BOS among them.
        self.opening = [] if self.is_chat else self._added_opening()
        self._examples = [message.model_dump() for message in data.examples]
        self._shared: dict[int, int] = {}

    def unused_options(self) -> list[str]:
        template = str(self.tokenizer.chat_template) if self.is_chat else ""
        return [name for name in self.data.chat_options if name not in template]

    def encode(self, entries: Sequence[Entry]) -> Iterator[Encoded]:
        longest = CHARACTERS_PER_TOKEN * self.data.max_prompt_tokens
        for start in range(0, len(entries), BATCH):
            texts = [self.render(entry) for entry in entries[start : start + BATCH]]
            batch = self._tokenise([text if len(text) <= longest else "" for text in texts])
            for text, ids in zip(texts, batch, strict=True):
                complete = self._completed(ids) if len(text) <= longest else None
                yield Encoded(complete, text.rstrip().endswith("<think>"))

    def render(self, entry: Entry) -> str:
        messages = self._messages(entry)
        if not self.is_chat:
            return "\n\n".join(message["content"] for message in messages)
        options: dict[str, Any] = {"strftime_now": TODAY.strftime, **self.data.chat_options}
        options |= {"tokenize": False, "add_generation_prompt": True}
        try:
            return str(self.tokenizer.apply_chat_template(messages, **options))
        except Exception as error:  # A template is a program, and can raise anything.
            raise UserError(
                f"{entry.where}: the model's chat template refuses this prompt ({error}). "
                "Check its roles, data.system_prompt and data.chat_options."
            ) from error

    def _messages(self, entry: Entry) -> list[dict[str, str]]:
        messages = list(as_messages(entry.problem.prompt))
        if template := entry.source.prompt_template or self.data.prompt_template:
            last = max(index for index, part in enumerate(messages) if part["role"] == "user")
            # Not `str.format`: templates are full of LaTeX's braces.
            content = template.replace(PLACEHOLDER, messages[last]["content"])
            messages[last] = {"role": "user", "content": content}
        opening = next(index for index, part in enumerate(messages) if part["role"] != "system")
        messages[opening:opening] = self._examples
        if self.data.system_prompt is None:
            return messages
        others = [message for message in messages if message["role"] != "system"]
        return [{"role": "system", "content": self.data.system_prompt}, *others]

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )["input_ids"]
        return ids

    def _completed(self, ids: list[int]) -> list[int]:
        if ids[: len(self.opening)] != self.opening:
            ids = self.opening + ids
        # One int object per token of the vocabulary, not per use: a fifth of the memory.
        return list(map(self._shared.setdefault, ids, ids))

    def _added_opening(self) -> list[int]:
        """What the tokenizer puts before a text. What it puts after one would end the prompt."""
        bare, full = self._tokenise(["a"])[0], self.tokenizer("a")["input_ids"]
        return list(full[: full.index(bare[0])]) if bare else []
