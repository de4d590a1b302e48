"""Whether a turn has spelt a stop string. Both engines ask here, so they end at the same token."""

from collections.abc import Sequence
from functools import cache
from typing import Any

PARTIAL = "\ufffd"
"""What a token that holds part of a character decodes to."""


def decoded(tokenizer: Any, token_ids: Sequence[int]) -> str:
    """Special tokens stay, as some models' think tags are special."""
    return str(tokenizer.decode(list(token_ids), clean_up_tokenization_spaces=False))


class StopStrings:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._may_complete = cache(self._has_a_last_character)

    def end(self, token_ids: Sequence[int], stops: tuple[str, ...]) -> bool:
        """Asked after each token, so only a string that the last one completes is looked for."""
        if not (stops and self._may_complete(token_ids[-1], stops)):
            return False
        # A token holds at least a byte. One more keeps the space that a text's first one loses.
        window = max(len(stop.encode()) for stop in stops) + 1
        tail = decoded(self._tokenizer, token_ids[-window:])
        return any(stop in tail for stop in stops)

    def _has_a_last_character(self, token: int, stops: tuple[str, ...]) -> bool:
        """Most tokens have none, and cost no decoding."""
        text = decoded(self._tokenizer, [token, token])
        return PARTIAL in text or any(stop[-1] in text for stop in stops)
