"""The folder of public data sets, which is not part of the repository."""

import os
from pathlib import Path

import pytest


def public(relative):
    """A path under $RLVR_TEST_DATA, such as `data/gsm8k/test.jsonl`; skips the test if unset."""
    folder = os.environ.get("RLVR_TEST_DATA")
    if not folder:
        pytest.skip("RLVR_TEST_DATA is not set")
    return Path(folder).resolve() / relative
