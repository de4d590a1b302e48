"""A sampler beside a learner, a core each: with a lag, taking turns, and as one worker on both.

    python benchmarks/lag.py TRAIN.jsonl [--trained 6] [--runs 1]

GSM8K, 2 prompts x 8, 96 tokens. Of each group `--trained` samples have an advantage, which sets
the update's length beside the sampling's. The first and the last iteration are left out: with a
lag, one samples twice and the other not at all.
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean, median

from harness import logged, new_workspace, scratch_folder, serving

from support.workspaces import command, nested

ARRANGEMENTS = {
    "taking turns": {"cluster.samplers": 1},
    "with a lag": {"cluster.samplers": 1, "rollout.lag": 1},
    "one worker on both cores": {},
}
PARTS = ("iteration", "rollout", "update", "samplers_waited", "learners_waited")
SIGNS = """
def signs(rewards, scores, lengths):
    return [(-1) ** n if n < {trained} else 0 for n in range(len(rewards))]
"""


def measure(changes: dict[str, int], options: argparse.Namespace) -> dict[str, float]:
    settings = {
        "model.precision": "fp32",
        "data.train": {"path": str(options.gsm8k.resolve()), "limit": 200},
        "rollout.prompts": 2,
        "rollout.max_tokens": 96,
        "advantage.function": "signs.py:signs",
        "train.iterations": options.iterations,
        "train.publish_checkpoint": False,
    }
    with scratch_folder() as folder:
        workspace = new_workspace(folder, nested(settings | changes))
        (workspace / "signs.py").write_text(SIGNS.format(trained=options.trained))
        for stage in ("prepare", "train"):
            command(workspace, sys.executable, "-m", "rlvr.flows.cli", stage)
        seconds = {name: logged(workspace, f"seconds/{name}") for name in PARTS}
    return {name: fmean(each[1 : options.iterations - 1]) for name, each in seconds.items() if each}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("--trained", type=int, default=6)
    parser.add_argument("--iterations", type=int, default=6)
    parser.add_argument("--runs", type=int, default=1)
    options, rounds = parser.parse_args(), []
    with scratch_folder() as folder, serving(folder):
        for _ in range(options.runs):
            rounds.append({})
            for name, changes in ARRANGEMENTS.items():
                seconds = measure(changes, options)
                rounds[-1][name] = seconds["iteration"]
                shown = ", ".join(f"{part} {each:.1f} s" for part, each in seconds.items())
                print(f"{name}: {shown}", flush=True)
    for name in ("taking turns", "one worker on both cores"):
        ratios = [each[name] / each["with a lag"] for each in rounds]
        print(f"against {name}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
