"""Keeps a library from importing an optional dependency that would only cost time.

transformers imports torch for a tokenizer (8 CPU seconds and not 3) and scikit-learn for a model
(1.2 more) wherever they are installed, and has no setting against either.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Makes `module` look absent, unless it is loaded. transformers asks once and remembers."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]  # Python's mark for an absent module
    try:
        yield
    finally:
        del sys.modules[module]
