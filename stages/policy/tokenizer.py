"""The tokenizer of a local model folder."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.stages.errors import UserError
from rlvr.stages.hidden_imports import hidden

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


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
        raise _no_tokenizer(folder, str(error).strip().partition("\n")[0]) from error
    # Given only a config.json, transformers makes a tokenizer with no vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise _no_tokenizer(folder, "it has no vocabulary")
    return tokenizer


def _no_tokenizer(folder: Path, cause: str) -> UserError:
    return UserError(
        f"No tokenizer could be loaded from {folder} ({cause}). "
        "Save one there with `tokenizer.save_pretrained`, or name another model."
    )
