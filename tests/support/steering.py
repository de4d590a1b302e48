"""Steering a tiny workspace by its commands, in this process."""

import contextlib
import json

from click.testing import CliRunner

from rlvr.flows.cli import rlvr
from rlvr.stages.artifacts.batch import Batch
from support.workspaces import contents

BRIEF = "def brief(response, row):\n    return len(response) < 3\n"


def give(workspace, *words):
    """Returns what the command printed."""
    with contextlib.chdir(workspace):
        result = CliRunner().invoke(rlvr, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def write_other_problems(path):
    """Sums of two digits, where the usual problems have three."""
    rows = [{"problem": f"{n // 3}+{n % 3}=", "answer": "2"} for n in range(7)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def asked(workspace):
    """The published problems' ids, by iteration."""
    files = sorted((workspace / "artifacts/rollouts").iterdir())
    return [[row.problem_id for row in Batch(file) if row.sample == 0] for file in files]


def artifacts(workspace):
    return contents(workspace / "artifacts")


def disk(folder):
    """Bytes, with a linked file counted once."""
    facts = (file.stat() for file in folder.rglob("*") if file.is_file())
    return sum({each.st_ino: each.st_size for each in facts}.values())
