"""Encoding what an environment says as plain text, so that it can forge no marker of a turn."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rlvr.stages.episodes.terms import Message
from rlvr.stages.params.data import DataParams
from rlvr.stages.prepare.prompts import PromptEncoder

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CUT = "\ue000\ue0c7\ue000"
"""In a text, no token may span it. Its characters are for private use, and pass any template."""


class EscapingEncoder(PromptEncoder):
    """A marker is any added token: `split_special_tokens` would leave Qwen's `<tool_response>`."""

    def __init__(self, data: DataParams, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._markers = {
            text: id for text, id in tokenizer.get_added_vocab().items() if text.strip()
        }
        self._anchor = tokenizer.eos_token if tokenizer.eos_token in self._markers else ""
        self._marker_ids = {*self._markers.values()} - {tokenizer.unk_token_id}
        self._marker_starts = re.compile(f"(?={any_of(self._markers)}).")
        super().__init__(data, tokenizer)

    def _as_text(self, messages: Sequence[Message]) -> list[Message]:
        """So that whatever they spell, they give none of the tokenizer's added tokens."""
        return [
            each
            | {key: self._without_markers(each[key]) for key in ("content", "name") if key in each}
            for each in messages
        ]

    def _without_markers(self, text: str) -> str:
        cut = self._marker_starts.sub(lambda first: first[0] + CUT, text)
        if self._marker_ids.isdisjoint(self._tokenise([cut])[0]):
            return cut
        # A normaliser makes one out of other characters, or a single character is one.
        pieces = dict(zip({*text}, self._tokenise(list({*text})), strict=True))
        return CUT.join(c if self._marker_ids.isdisjoint(pieces[c]) else "?" for c in text)

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        """Each piece follows an added token, or SentencePiece would open it with a space."""
        encoded = []
        for first, *others in (text.split(CUT) for text in texts):
            ids, *rest = super()._tokenise([first, *(self._anchor + each for each in others)])
            encoded.append(ids + [id for each in rest for id in each[bool(self._anchor) :]])
        return encoded


def any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts)) or "(?!)"
