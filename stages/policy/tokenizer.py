"""The tokenizer of a local model folder, and the marks that it and its chat template use."""

import re
import sys
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvr.stages.artifacts.problems import Marks
from rlvr.stages.errors import UserError, first_line
from rlvr.stages.hidden_imports import hidden

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from rlvr.stages.policy.model import Policy

USUAL_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>")
"""A base model often has one of these in its vocabulary, but no template that says so."""

_ASKED, _THOUGHT, _SAID, _NEXT = "Xasked", "Xthought", "Xsaid", "Xnext"
_QUESTION = {"role": "user", "content": _ASKED}
_REPLY = {"role": "assistant", "content": _SAID}
_PIECE = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\w+|.", re.DOTALL)
_CLOSINGS = [(r"^(\W+)", r"\1/"), ("^<", "</"), ("begin|start", "end"), ("BEGIN|START", "END")]
"""How the name of a closing token follows from that of the opening one."""


def load_tokenizer(folder: Path, *, without_torch: bool = False) -> "PreTrainedTokenizerBase":
    """What `AutoTokenizer` gives for `folder`.

    `without_torch` takes under half the time, but transformers can then load no model in this
    process.
    """
    with hidden("torch") if without_torch and "transformers" not in sys.modules else nullcontext():
        from transformers import AutoTokenizer

    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:  # The tokenizers library raises the bare class for a damaged file.
        raise _no_tokenizer(folder, first_line(error)) from error
    # Given only a config.json, transformers makes a tokenizer with no vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise _no_tokenizer(folder, "it has no vocabulary")
    return tokenizer


def model_marks(tokenizer: "PreTrainedTokenizerBase") -> Marks:
    """Found by rendering short chats, and among the added tokens."""
    closing, between = _after_a_reply(tokenizer)
    header = _without_shared_start(between, closing).strip()
    # A header in plain words, such as `Customer:`, counts only at the start of a line.
    header = header if header.startswith(("<", "[")) else f"\n{header}"
    ends = [*_turn_end_tokens(tokenizer)[-1:], *([header] if len(header) > 3 else [])]
    reasoning = dict(_paired_tokens(tokenizer))
    opening, close = _around_reasoning(tokenizer)
    if opening and close:
        reasoning[opening] = close
    return Marks(tuple(sorted(reasoning.items())), tuple(ends))


def generation_prompt(tokenizer: "PreTrainedTokenizerBase") -> str:
    """What the chat template writes to open the assistant's turn."""
    opened = _rendered(tokenizer, [_QUESTION], add_generation_prompt=True)
    return _without_shared_start(opened, _rendered(tokenizer, [_QUESTION]))


def stop_tokens(policy: "Policy", tokenizer: Any) -> frozenset[int]:
    """Every id that the model or its tokenizer lists as the end of a response, or of a turn."""
    stops: set[int] = set()
    for source in (policy.model.generation_config, policy.config, tokenizer):
        ids = getattr(source, "eos_token_id", None)
        stops.update([ids] if isinstance(ids, int) else ids or [])
    return frozenset(stops | unlisted_turn_ends(tokenizer, stops))


def unlisted_turn_ends(tokenizer: "PreTrainedTokenizerBase", listed: set[int]) -> set[int]:
    """The tokens that end an assistant's turn, where the model's own list lacks them."""
    added = tokenizer.get_added_vocab()
    own = [added[token] for token in _turn_end_tokens(tokenizer)]
    usual = {added[token] for token in USUAL_TURN_ENDS if token in added}
    return usual | set(own[:1] if listed.isdisjoint(own) else [])


def _turn_end_tokens(tokenizer: "PreTrainedTokenizerBase") -> list[str]:
    """Added tokens that follow every reply, and that do not also end its reasoning."""
    closing, between = _after_a_reply(tokenizer)
    shared = closing.removesuffix(_without_shared_start(closing, between))
    header, inner = generation_prompt(tokenizer), _around_reasoning(tokenizer)[1]
    tokens = [token for token in tokenizer.get_added_vocab() if token.strip() and token in shared]
    return sorted((each for each in tokens if each not in header + inner), key=shared.index)


def _after_a_reply(tokenizer: "PreTrainedTokenizerBase") -> tuple[str, str]:
    """What follows a reply at the end of a chat, and what follows it before the next question."""
    last = _rendered(tokenizer, [_QUESTION, _REPLY]).partition(_SAID)[2]
    chat = _rendered(tokenizer, [_QUESTION, _REPLY, _QUESTION | {"content": _NEXT}])
    return last, _between(chat, _SAID, _NEXT)


def _around_reasoning(tokenizer: "PreTrainedTokenizerBase") -> tuple[str, str]:
    thinking = _REPLY | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
    chat = _rendered(tokenizer, [_QUESTION, thinking])
    history = _rendered(tokenizer, [_QUESTION, _REPLY, _QUESTION])
    opening = _without_shared_start(
        _between(chat, _ASKED, _THOUGHT), _between(history, _ASKED, _SAID)
    )
    return opening.strip(), _between(chat, _THOUGHT, _SAID).strip()


def _paired_tokens(tokenizer: "PreTrainedTokenizerBase") -> list[tuple[str, str]]:
    """Pairs named for reasoning, or one that the template opens only for the turn to come."""
    added, header = tokenizer.get_added_vocab(), generation_prompt(tokenizer).rstrip()
    history = _rendered(tokenizer, [_QUESTION, _REPLY, _QUESTION])
    return [
        (token, close)
        for token in added
        if re.search("(?i)think|thought|reason", token)
        or (header.endswith(token) and token not in history)
        for close in (re.sub(*rule, token, count=1) for rule in _CLOSINGS)
        if close != token and close in added
    ]


def _rendered(
    tokenizer: "PreTrainedTokenizerBase", chat: list[dict[str, str]], **options: Any
) -> str:
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False, **options))
    except Exception:  # There is no template, or it refuses this chat, and so tells nothing.
        return ""


def _between(text: str, first: str, second: str) -> str:
    inside, found, _ = text.partition(first)[2].partition(second)
    return inside if found else ""


def _without_shared_start(text: str, other: str) -> str:
    """Whole marks and words are compared, since `<think>` and `</think>` start alike."""
    pairs = zip(_PIECE.findall(text), _PIECE.findall(other), strict=False)
    return text[sum(len(piece) for piece, _ in takewhile(lambda p: p[0] == p[1], pairs)) :]


def _no_tokenizer(folder: Path, cause: str) -> UserError:
    return UserError(
        f"No tokenizer could be loaded from {folder} ({cause}). "
        "Save one there with `tokenizer.save_pretrained`, or name another model."
    )
