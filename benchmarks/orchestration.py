"""An iteration's orchestration, in a run that `rlvr serve` starts, against another revision.

    python benchmarks/orchestration.py --against REVISION [--pause 4] [--iterations 20]

The model is tiny, and each iteration sleeps for `--pause` in place of a real model's work, since
pages are refreshed by the clock. All other time counts. The revisions take turns.
"""

import argparse
from pathlib import Path
from statistics import fmean

from harness import logged, scratch_folder
from repro import ROOT, exported, new_workspace

from support.serving import eventually, post, serving
from support.tiny import save_tiny_model
from support.workspaces import TINY, configure

SLEEPING = """import time

def centred(rewards, scores, lengths):
    time.sleep({seconds})
    return rewards - rewards.mean()
"""


def measure(source: Path, workspace: Path, model: Path, pause: float, iterations: int) -> float:
    """The mean, without the first iteration, which warms the model up."""
    variables = new_workspace(source, workspace, model)
    settings = {"train.iterations": iterations, "update.learning_rate": 1e-5}
    settings |= {"advantage.function": "slow.py:centred", "train.checkpoint_every": 5}
    configure(workspace, settings)
    (workspace / ".rlvr").mkdir(exist_ok=True)
    (workspace / "slow.py").write_text(SLEEPING.format(seconds=pause / TINY["rollout.prompts"]))
    with serving(workspace, **variables) as serve:
        start = f"{serve.prefect}/api/deployments/{serve.deployment()['id']}/create_flow_run"
        post(start, parameters={"up_to": "train"})
        eventually(lambda: "dvc push" in serve.output, seconds=3600)
    return fmean(logged(workspace, "seconds/iteration")[1:]) - pause


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", required=True, help="a git revision")
    parser.add_argument("--pause", type=float, default=4.0)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--turns", type=int, default=2)
    given = parser.parse_args()
    with scratch_folder() as folder:
        model = save_tiny_model(folder / "model")
        sources = {"now": ROOT, given.against: exported(given.against, folder / "old")}
        seconds: dict[str, list[float]] = {name: [] for name in sources}
        for turn in range(given.turns):
            for number, (name, source) in enumerate(sources.items()):
                workspace = folder / f"study-{turn}-{number}"
                seconds[name].append(
                    measure(source, workspace, model, given.pause, given.iterations)
                )
    for name, each in seconds.items():
        print(f"{name}: {fmean(each):.3f} s an iteration ({', '.join(f'{s:.3f}' for s in each)})")
    print(f"ratio: {fmean(seconds['now']) / fmean(seconds[given.against]):.2f}")


if __name__ == "__main__":
    main()
