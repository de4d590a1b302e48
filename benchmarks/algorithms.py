"""`rlvr compare` on the recipe `word-problems`, cut short: held-out accuracy, and training time.

python benchmarks/algorithms.py MAWPS.jsonl WORKSPACE algorithms|selection|lag [--seeds 3]
"""

import argparse
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import harness  # noqa: F401
import numpy as np
from scipy import stats

from rlvr.flows.tracking.mlflow_runs import connect
from rlvr.stages.params.load import edit_params
from support.workspaces import command, environment, nested

SHORT = {
    "data.eval": {},
    "data.eval_limit": 150,
    "rollout.prompts": 8,
    "update.minibatches": 2,
    "train.iterations": 16,
}
SMALL_POOL = {"path": "mawps.jsonl", "holdout": 300, "limit": 32}
LONGER = {"data.eval_limit": 300, "update.minibatches": 1, "train.iterations": 20}
COMPARISONS = {
    "algorithms": (["grpo", "grpo+hadw", "tic"], {}),
    "selection": (["grpo", "grpo,rollout.selection=posterior"], {"data.train": SMALL_POOL}),
    "lag": (["grpo", "grpo,rollout.lag=1"], LONGER),
}


def by_seed(workspace: Path, metric: str) -> dict[str, dict[str, float]]:
    """For each variant and seed, the mean over iterations. The first is the shared pilot."""
    client, experiment = connect(workspace / ".rlvr")
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for run in client.search_runs([experiment], order_by=["start_time"]):
        history = client.get_metric_history(run.info.run_id, metric)
        if values := [point.value for point in history if point.step > 1]:
            found[run.data.tags["variant"]][run.data.params["seed"]] = float(np.mean(values))
    return found


def with_interval(values: list[float]) -> str:
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.2f} ({np.mean(values) - half:.2f} to {np.mean(values) + half:.2f})"


def describe(workspace: Path) -> None:
    seconds, signal = (by_seed(workspace, name) for name in ("seconds/iteration", "signal"))
    reference = next(iter(seconds.values()))
    print("\nmeans with 95% intervals over seeds")
    for variant, own in seconds.items():
        ratios = [own[seed] / reference[seed] for seed in own]
        print(
            f"{variant}: {with_interval([*own.values()])} s an iteration, {with_interval(ratios)} "
            f"times the first variant's; signal {with_interval([*signal[variant].values()])}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mawps", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("--seeds", default="3")
    options = parser.parse_args()
    workspace, (variants, settings) = options.workspace, COMPARISONS[options.comparison]
    if not workspace.exists():  # otherwise the comparison goes on
        command(Path.cwd(), "rlvr", "init", workspace, "--recipe", "word-problems")
        shutil.copyfile(options.mawps, workspace / "mawps.jsonl")
        edit_params(workspace / "params.yaml", nested(SHORT | settings))
    words = ["rlvr", "compare", *variants, "--seeds", options.seeds]
    subprocess.run(words, cwd=workspace, env=environment(), check=True)
    describe(workspace)


if __name__ == "__main__":
    main()
