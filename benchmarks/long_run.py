"""Time and memory per iteration over a long run of a tiny model, where all else is overhead.

python benchmarks/long_run.py [--iterations 200]
"""

import argparse
import sys
from statistics import median

from harness import logged, scratch_folder, watch


def main() -> None:
    from support.tiny import save_tiny_model
    from support.workspaces import command, tiny_workspace

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=200)
    iterations = parser.parse_args().iterations
    # A low rate keeps the signal alive, so that late iterations have as much to do as early ones.
    settings = {
        "train.iterations": iterations,
        "train.checkpoint_every": 5,
        "update.learning_rate": 1e-5,
    }
    with scratch_folder() as folder:
        workspace = tiny_workspace(
            folder / "workspace", save_tiny_model(folder / "model"), settings
        )
        command(workspace, "rlvr", "prepare")
        memory = {}
        for resident in watch([sys.executable, "-m", "rlvr.flows.cli", "train"], workspace):
            memory[len(list(workspace.glob(".rlvr/runs/*/summaries/0*")))] = resident
        seconds = logged(workspace, "seconds/iteration")
    print("iterations  median seconds  median MB, with the Prefect server")
    for start in range(0, iterations, iterations // 4):
        span = range(start, min(start + iterations // 4, iterations))
        megabytes = median(memory[n] for n in span if n in memory) / 1e6
        pace = median(seconds[n] for n in span)
        print(f"{span[0] + 1:4} -{span[-1] + 1:4}  {pace:14.3f}  {megabytes:9.0f}")


if __name__ == "__main__":
    main()
