"""All that `rlvr train` costs beside the model and the verifier, at the size of a paper's runs.

    python benchmarks/bookkeeping.py [--against 9193438]

The real command runs, with Prefect and MLflow, on made-up rollouts of 256 prompts x 8 x 4,096
tokens. Stand-ins replace the engine with its tokenizer, the verdicts, and the forward and backward
passes. Their time is taken off; the memory of what they return is not.
"""

import argparse
import os
import sys
from pathlib import Path

from harness import scratch_folder
from repro import ROOT, exported

from support.tiny import save_tiny_model, write_tiny_problems
from support.workspaces import OWN_SERVER, TINY, command, configure

ITERATIONS, RESUMED = 4, 270
SIZE = {"rollout.prompts": 256, "rollout.max_tokens": 4096, "compute.micro_batch_tokens": 8192}


def lengthen(workspace: Path) -> None:
    """Give the journal the last iteration's files again and again, as hard links."""
    (journal,) = (record.parent for record in workspace.glob(".rlvr/runs/*/run.json"))
    for file in list(journal.glob(f"*/{ITERATIONS:04}.*")):
        for number in range(ITERATIONS + 1, RESUMED + 1):
            os.link(file, file.with_stem(f"{number:04}"))
    (journal / f"checkpoints/{ITERATIONS:04}").rename(journal / f"checkpoints/{RESUMED:04}")
    configure(workspace, {"train.iterations": RESUMED + 1})


def measure(source: Path, workspace: Path, model: Path) -> None:
    variables = OWN_SERVER | {"PYTHONPATH": str(source / "src")}

    def train(what: str) -> str:
        script = Path(__file__).with_name("stand_ins.py")
        output = command(workspace, sys.executable, script, what, **variables).stdout
        return output.partition("measured: ")[2].partition("\n")[0]

    command(model, "rlvr", "init", workspace, **variables)
    write_tiny_problems(workspace / "problems.jsonl")
    changes = {"model.name": str(model), "train.iterations": ITERATIONS}
    configure(workspace, TINY | SIZE | changes)
    command(workspace, "rlvr", "prepare", **variables)
    print(f"  an iteration: {train('iterations')}", flush=True)
    lengthen(workspace)
    train("resume")  # MLflow catches up with the made-up iterations
    print(f"  resuming after {RESUMED}: {train('resume')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="a git revision to measure too")
    against = parser.parse_args().against
    with scratch_folder() as folder:
        model = save_tiny_model(folder / "model", max_position_embeddings=8192)
        sources = {"now": ROOT} | ({against: exported(against, folder / "old")} if against else {})
        for number, (name, source) in enumerate(sources.items()):
            print(name)
            measure(source, folder / str(number), model)


if __name__ == "__main__":
    main()
