"""Keeps Python's garbage collector from walking the libraries again and again.

Prefect, torch and transformers make about a million objects that live as long as the process.
Full collections over them, while importing and at exit, take a fifth of a short command's time.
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
