"""What episodes cost beside sampling, with SmolLM2: waiting for tools, and computing turns again.

python benchmarks/episodes.py [--engine vllm]
python benchmarks/episodes.py --against REVISION     # single turns, beside that revision's
"""

import argparse
import re
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import fmean, median
from typing import Any

from harness import scratch_folder, serving
from repro import ROOT, exported

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.source import download, hub_revision
from rlvr.stages.worker.start import start_sampler, start_worker
from support.episodes import environments_for, play, problems_for
from support.reference import settings
from support.workspaces import command, configure

WORLD = """
import time

class World:
    def reset(self, row, seed):
        self.row, self.turns = row, 0

    def step(self, message):
        time.sleep(self.row["sleep"])
        self.turns += 1
        said = f"Thank you. Now tell me about the number {7 * self.turns}, in one short sentence."
        said += " Take your time over it." * self.row["padding"]
        return said, None, self.turns == self.row["turns"]
"""
PLAYING = {
    "rollout.environment": "world.py:World",
    "rollout.turn_tokens": 24,
    "rollout.max_tokens": 1200,
    "data.max_prompt_tokens": 128,
}
ROUNDS, ITERATIONS = 3, 5


def counting(worker: Any) -> Callable[[], int]:
    """Returns how many tokens have gone through the model since it was last asked."""
    counts: list[int] = []
    model = worker.policy.model
    if worker.engine_name == "vllm":
        (model,) = worker._engine._llm.apply_model(lambda own: own)
    embedding = model.model.embed_tokens
    embedding.register_forward_hook(lambda _, given, __: counts.append(given[0].numel()))
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def measure_episodes(engine: str, folder: Path) -> None:
    name, changes = Params().model.name, PLAYING | {"rollout.engine": engine}
    base = download(name, hub_revision(name, None))
    worker = start_sampler(settings(changes), lambda each: start_worker(each, base), lambda _: None)
    with closing(worker), environments_for(folder, changes, world=WORLD) as made:
        computed, asked = counting(worker), iter(range(100, 999))

        def episodes(prompts: int, size: int, **row: int) -> tuple[Batch, float, float]:
            """Also the seconds in all, and those in the engine. No prompt comes twice."""
            texts = [f"Tell me about the number {next(asked)}." for _ in range(prompts)]
            problems = problems_for(made.params, worker.tokenizer, texts, columns=row)
            sampling, advance = [], type(worker).advance

            def timed(*given: Any) -> Any:
                start = time.perf_counter()
                ended = advance(worker, *given)
                sampling.append(time.perf_counter() - start)
                return ended

            worker.advance, start = timed, time.perf_counter()
            batch = play(made, worker, problems, size)
            assert set(batch["turns"]) == {row["turns"]} and not any(batch["fault"])
            return batch, time.perf_counter() - start, sum(sampling)

        for number in range(1, ROUNDS + 1):
            _, whole, sampling = episodes(8, 8, turns=3, sleep=1, padding=0)
            print(
                f"round {number}: 64 episodes of 3 turns, each step 1 s: {whole:.1f} s, of which "
                f"{whole - sampling:.2f} s outside the engine"
            )
        for prompts, size, padding in ((1, 1, 0), (8, 8, 0), (1, 1, 32), (2, 8, 32)):
            computed()
            batch, _, _ = episodes(prompts, size, turns=5, sleep=0, padding=padding)
            own = [len(row.prompt_ids) + len(row.token_ids) for row in batch]
            print(
                f"{len(own)} of 5 turns and {fmean(own):.0f} tokens: "
                f"{computed() / sum(own):.3f} times their own tokens are computed"
            )


def iteration_seconds(source: Path, workspace: Path) -> float:
    """Of the default run, after its first."""
    variables = {"PYTHONPATH": str(source / "src")}
    command(ROOT, "rlvr", "init", workspace, **variables)
    configure(workspace, {"train.iterations": ITERATIONS})
    command(workspace, "rlvr", "prepare", **variables)
    said = command(workspace, "rlvr", "train", **variables).stdout
    shutil.rmtree(workspace)
    return fmean(map(float, re.findall(r"(?m)^ +\d+ .* (\S+) +\d+:\d\d:\d\d$", said)[1:]))


def compare_single_turns(revision: str, folder: Path) -> None:
    sources = {revision: exported(revision, folder / "source"), "now": ROOT}
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    with serving(folder):
        for number in range(ROUNDS):
            for side, (name, source) in enumerate(sources.items()):
                seconds[name].append(iteration_seconds(source, folder / f"{number}-{side}"))
    for name, each in seconds.items():
        print(f"{name}: {', '.join(f'{value:.2f}' for value in each)} s an iteration")
    print(f"ratio of the medians: {median(seconds['now']) / median(seconds[revision]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["torch", "vllm"], default="torch")
    parser.add_argument("--against", help="a git revision")
    options = parser.parse_args()
    with scratch_folder() as folder:
        if options.against:
            compare_single_turns(options.against, folder)
        else:
            measure_episodes(options.engine, folder)


if __name__ == "__main__":
    main()
