"""The recipe `calculator` as a user runs it; or the same training with no tool.

python benchmarks/calculator.py MAWPS.jsonl WORKSPACE [--no-tool] [--seed 0]
"""

import argparse
import shutil
import subprocess
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import harness  # noqa: F401

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.samples import read_rewards
from rlvr.stages.evaluate.estimates import estimate
from rlvr.stages.evaluate.results import accuracy_changes, read_evaluation, samples_file
from rlvr.stages.evaluate.wording import with_interval
from rlvr.stages.params.load import load_params
from support.workspaces import command, configure, environment


class Outcome(NamedTuple):
    correct: bool
    keeps_protocol: bool
    """Its calls could be worked out, and it then ended with the last result as its answer."""


def without_the_tool(workspace: Path) -> dict[str, object]:
    """Each worked example does its own sum, in one turn."""
    examples, messages = load_params(workspace / "params.yaml").data.examples, []
    for question, call, result, answer in zip(*[iter(examples)] * 4, strict=True):
        worked = f"{call.content.removeprefix('calc(')[:-1]} = {result.content}. {answer.content}"
        messages += [question.model_dump(), {"role": "assistant", "content": worked}]
    plain = {"rollout.environment": None, "rollout.stop": [], "rollout.max_tokens": 48}
    return plain | {"data.examples": messages}


def outcomes(folder: Path) -> list[Outcome]:
    rollouts = Batch(samples_file(folder, "rollouts", "holdout"))
    rewards, _ = read_rewards(samples_file(folder, "rewards", "holdout"))
    found = []
    for row, reward in enumerate(rewards):
        episode = rollouts.conversation(row)
        results = [each["content"] for each in episode.replies if each["role"] == "tool"]
        is_whole = results and not episode.tool_errors and rollouts["finished"][row]
        found.append(Outcome(reward.correct, bool(is_whole) and reward.extracted == results[-1]))
    return found


def split_the_gain(before: list[Outcome], after: list[Outcome]) -> None:
    """All gain where the untrained model broke the protocol is put down to learning it."""
    shares = [fmean(each.keeps_protocol for each in side) for side in (before, after)]
    print(f"keeps the protocol: {shares[0]:.1%} before, {shares[1]:.1%} after")
    for kept, label in ((False, "broke the protocol"), (True, "kept it")):
        gains = [
            (new.correct - old.correct) * (old.keeps_protocol == kept)
            for old, new in zip(before, after, strict=True)
        ]
        count = sum(old.keeps_protocol == kept for old in before)
        part = with_interval(estimate(gains, lowest=-1.0), "+")
        print(f"of the change, {part} is on the {count} problems where the untrained model {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("mawps", "workspace"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--no-tool", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    workspace, start = options.workspace, time.perf_counter()
    if not workspace.exists():
        command(Path.cwd(), "rlvr", "init", workspace, "--recipe", "calculator")
        shutil.copyfile(options.mawps, workspace / "mawps.jsonl")
        configure(workspace, {"seed": options.seed})
        if options.no_tool:
            configure(workspace, without_the_tool(workspace))
    subprocess.run(["dvc", "repro"], cwd=workspace, env=environment(), check=True)
    print(f"\n{(time.perf_counter() - start) / 60:.1f} minutes")
    folders = [workspace / "artifacts" / "evaluation" / each for each in ("base", "trained")]
    before, after = (read_evaluation(folder).sets["holdout"] for folder in folders)
    print(
        f"{with_interval(before.accuracy)} before, {with_interval(after.accuracy)} after; change "
        f"{with_interval(accuracy_changes(*folders)['holdout'], '+')}; cut off "
        f"{before.truncated:.1%} and {after.truncated:.1%}"
    )
    if not options.no_tool:
        split_the_gain(*map(outcomes, folders))


if __name__ == "__main__":
    main()
