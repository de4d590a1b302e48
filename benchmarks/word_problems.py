"""The recipe `word-problems` as a user runs it; or its control, whose rewards are shuffled.

python benchmarks/word_problems.py MAWPS.jsonl SVAMP.jsonl WORKSPACE [--shuffled] [--seed 0]
"""

import argparse
import shutil
import subprocess
import time
from pathlib import Path

import harness  # noqa: F401

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.samples import read_rewards
from rlvr.stages.evaluate.results import accuracy_changes, read_evaluation, samples_file
from rlvr.stages.evaluate.wording import with_interval
from support.workspaces import command, configure, environment

SHUFFLED = '''
import numpy as np

def advantages(rewards, scores, lengths):
    """GRPO's advantages, dealt at random among the group's responses."""
    shuffled = np.random.default_rng([*map(int, lengths), *map(int, scores)]).permutation(rewards)
    return (shuffled - shuffled.mean()) / (shuffled.std(ddof=1) + 1e-4)
'''


def verdicts(folder: Path, name: str) -> list[bool | None]:
    """Whether each problem's response is right; None where it was cut off."""
    rollouts = list(Batch(samples_file(folder, "rollouts", name)))
    rewards, _ = read_rewards(samples_file(folder, "rewards", name))
    pairs = zip(rollouts, rewards, strict=True)
    return [reward.correct if rollout.finished else None for rollout, reward in pairs]


def describe(evaluation: Path) -> None:
    folders = [evaluation / "base", evaluation / "trained"]
    for name, change in accuracy_changes(*folders).items():
        before, after = (read_evaluation(folder).sets[name] for folder in folders)
        pairs = zip(*(verdicts(folder, name) for folder in folders), strict=True)
        whole = [new - old for old, new in pairs if old is not None and new is not None]
        print(
            f"{name}: {with_interval(before.accuracy)} before, {with_interval(after.accuracy)} "
            f"after; change {with_interval(change, '+')}; cut off {before.truncated:.1%} and "
            f"{after.truncated:.1%}; change {sum(whole) / len(whole):+.3f} on the {len(whole)} "
            "problems where neither response is cut off"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("mawps", "svamp", "workspace"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    workspace, start = options.workspace, time.perf_counter()
    command(Path.cwd(), "rlvr", "init", workspace, "--recipe", "word-problems")
    shutil.copyfile(options.mawps, workspace / "mawps.jsonl")
    shutil.copyfile(options.svamp, workspace / "svamp.jsonl")
    configure(workspace, {"seed": options.seed})
    if options.shuffled:
        (workspace / "shuffled.py").write_text(SHUFFLED)
        configure(
            workspace, {"advantage.function": "shuffled.py:advantages", "train.patience": 999}
        )
    subprocess.run(["dvc", "repro"], cwd=workspace, env=environment(), check=True)
    print(f"\n{(time.perf_counter() - start) / 60:.1f} minutes")
    describe(workspace / "artifacts" / "evaluation")


if __name__ == "__main__":
    main()
