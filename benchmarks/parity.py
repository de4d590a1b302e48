"""Every preset under this source and another revision's: the same samples, the same weights.

python benchmarks/parity.py [--against 9193438]
"""

import argparse
import sys
from pathlib import Path

from harness import scratch_folder, serving
from repro import ROOT, ROUNDING, exported, logprob_gap, weight_gap

from rlvr.stages.params.presets import PRESETS
from support.tiny import save_tiny_model, write_tiny_problems
from support.workspaces import TINY, command, configure

RELEASED = [name for name in PRESETS if name not in ("reinforce_pp", "sapo", "scalerl")]
OFF_POLICY = {"update.kl": 0.05, "update.minibatches": 2, "update.epochs": 2}
CASES = {
    **{name: {"algorithm": name} for name in RELEASED},
    **{f"{name}, KL, 2 x 2 steps": {"algorithm": name} | OFF_POLICY for name in RELEASED},
    "tic, dynamic sampling, kalman, cosine": OFF_POLICY
    | {"algorithm": "tic", "advantage.dynamic_sampling": True, "advantage.hadw.anchor": "kalman"}
    | {"update.schedule": "cosine", "update.warmup_iterations": 1},
    "grpo, LoRA, mismatch weights, masked truncation": OFF_POLICY
    | {"model.lora.rank": 2, "update.mismatch_weights": True, "verify.truncated": "mask"},
    "grpo, bf16, small micro-batches": {
        "model.precision": "bf16",
        "compute.micro_batch_tokens": 16,
    },
}
VERIFIER = "def grade(response, row):\n    return response.strip().endswith(row['answer'])\n"
"""The math verifier's verdicts on a random model's text change when it is corrected."""
EACH = """
import os, sys
from rlvr.flows.cli import rlvr
for folder in sys.argv[2:]:
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    rlvr(sys.argv[1].split(), standalone_mode=False)
"""


def train_all(source: Path, folder: Path, model: Path) -> list[Path]:
    """A process for each command, with that revision's own params.yaml."""
    workspaces = [folder / str(number) for number in range(len(CASES))]

    def in_each(line: str) -> None:
        words = [sys.executable, "-c", EACH, line, *workspaces]
        command(model, *words, PYTHONPATH=str(source / "src"))

    in_each("init .")
    for workspace, changes in zip(workspaces, CASES.values(), strict=True):
        write_tiny_problems(workspace / "problems.jsonl")
        (workspace / "fixed.py").write_text(VERIFIER)
        fixed = {"model.name": str(model), "verify.verifier": "fixed.py:grade"}
        configure(workspace, TINY | fixed | {"train.iterations": 4} | changes)
    in_each("prepare")
    in_each("train")
    return [workspace / "artifacts" for workspace in workspaces]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="9193438", help="a git revision")
    with scratch_folder() as folder, serving(folder):
        model = save_tiny_model(folder / "model")
        source = exported(parser.parse_args().against, folder / "source")
        sides = train_all(source, folder / "before", model), train_all(ROOT, folder / "now", model)
        for name, before, now in zip(CASES, *sides, strict=True):
            logprobs = logprob_gap(before, now, "*/0*.parquet")
            gap, moved = (weight_gap(each, now / "policy") for each in (before / "policy", model))
            print(
                f"{name}: log-probs differ by {logprobs:.1e}; weights moved {moved:.1e} and "
                f"differ by {gap:.1e}"
            )
            assert max(logprobs, gap) <= ROUNDING < moved, name


if __name__ == "__main__":
    main()
