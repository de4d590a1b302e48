"""Keeps a library from importing an optional dependency that would only cost time."""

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
