"""Keeps Python's garbage collector from walking the libraries again and again.

Prefect, torch and transformers make about a million objects that live as long as the process.
Of the 11.5 CPU seconds that importing them and exiting take, full collections over them are 1.1
while importing and 1.3 at exit. Every stage would pay its share of that.
"""

import atexit
import gc

from rlvr.stages.user_code import any_loaded

FULL_COLLECTION_EVERY = 200
"""In collections of the middle generation; Python's own figure is 10."""


def collect_less() -> None:
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, FULL_COLLECTION_EVERY)
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    # A file that a user's module left open is flushed only when that module is collected.
    if not any_loaded():
        gc.freeze()
