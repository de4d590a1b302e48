"""The script that people run on a new GPU, at a size for a CPU."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def output_of(script, *options):
    command = [sys.executable, BENCHMARKS / script, "--small", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_update_is_timed_beside_its_baseline():
    output = output_of("device_speed.py", "--response-tokens", "16", "--prompts", "1")
    assert "padded transformers" in output and "rlvr, not compiled" in output
