"""What is trained, and a prepared workspace for it."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.stages.params.load import edit_params

ALTERNATE = (
    "def signs(rewards, scores, lengths):\n    return [(-1) ** n for n in range(len(rewards))]\n"
)
RLVR = [sys.executable, "-m", "rlvr.flows.cli"]


class Workload(NamedTuple):
    iterations: int
    trl_micro_batch: int
    """More gains TRL at most 3%, for far more memory."""
    files: tuple[str, ...] = ()
    """The options that name its data."""
    recipe: str | None = None


WORKLOADS = {
    "short": Workload(20, 16),
    "long": Workload(3, 4, ("gsm8k",)),
    "word-problems": Workload(20, 8, ("mawps", "svamp"), "word-problems"),
}


def settings(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {"model.precision": "fp32", "train.iterations": options.iterations}
    if options.workload == "long":
        chosen |= {"data.train": str(options.gsm8k.resolve())}
        chosen |= {"rollout.prompts": 2, "rollout.max_tokens": 128}
        chosen |= {"advantage.function": "alternate.py:signs"}
    return chosen | ({"rollout.prompts": options.prompts} if options.prompts else {})


def prepare(workspace: Path, options: argparse.Namespace) -> None:
    """With the source that PYTHONPATH names."""
    workload = WORKLOADS[options.workload]
    recipe = ["--recipe", workload.recipe] if workload.recipe else []
    subprocess.run([*RLVR, "init", workspace, *recipe], check=True, stdout=subprocess.DEVNULL)
    for name in workload.files if workload.recipe else ():
        (workspace / f"{name}.jsonl").write_bytes(getattr(options, name).read_bytes())
    (workspace / "alternate.py").write_text(ALTERNATE)
    edit_params(workspace / "params.yaml", settings(options))
    subprocess.run([*RLVR, "prepare"], cwd=workspace, check=True)
