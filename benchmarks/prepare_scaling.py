"""What prepare costs for 18,000 rows and for ten times as many.

    python benchmarks/prepare_scaling.py MODEL_FOLDER

The rows are word problems from one template, with repeats, conflicts and copies of eval problems
among them; the eval set grows with them. The verifier's check of the gold is not included.
"""

import argparse
import json
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvr.flows.services.environment import set_defaults
from rlvr.stages.params.data import DataParams
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare.stage import prepare

WORDS = ("apples", "pens", "stamps", "coins", "shells", "cards", "books", "plums", "keys", "hats")


def row(number: int) -> dict[str, str]:
    draw = random.Random(number)
    a, b = draw.randrange(1000), draw.randrange(1000)
    first, second, third = draw.sample(WORDS, 3)
    question = f"{a} {first} lie beside {b} {second}. How many things are there, but for {third}?"
    return {"question": question, "answer": f"Add them.\n#### {a + b}"}


def write_sets(root: Path, rows: int) -> None:
    with (root / "train.jsonl").open("w") as train, (root / "test.jsonl").open("w") as test:
        for number in range(rows):
            problem = row(number)
            if number % 100 == 1:
                problem = row(number - 1)
            elif number % 100 == 3:
                problem = row(number - 1) | {"answer": "-1"}
            print(json.dumps(problem), file=train)
            if number % 20 == 5:
                held = row(-number - rows) if number % 100 != 5 else row(number)
                print(json.dumps(held | {"question": held["question"].upper()}), file=test)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def measure(model: Path, rows: int) -> tuple[float, float]:
    """CPU seconds, and the growth of peak memory, after a small run has warmed every import."""
    set_defaults()
    tokenizer = load_tokenizer(model, without_torch=True)
    data = DataParams(train="train.jsonl", eval={"test": "test.jsonl"})
    with TemporaryDirectory() as folder:
        root = Path(folder)
        for size in (100, rows):
            write_sets(root, size)
            seconds, megabytes = time.process_time(), peak_megabytes()
            prepare(data, tokenizer, lambda problems: [None] * len(problems), root, root / "out")
        return time.process_time() - seconds, peak_megabytes() - megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a tokenizer")
    model = parser.parse_args().model
    costs = []
    for rows in (18_000, 180_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            costs.append(fresh_process.submit(measure, model, rows).result())
        print(f"{rows:>7,} rows: {costs[-1][0]:5.1f} CPU s, {costs[-1][1]:5.0f} MB")
    (small_time, small_memory), (time_, memory) = costs
    print(
        f"10x the rows: {time_ / small_time:.1f}x the time, {memory / small_memory:.1f}x the memory"
    )


if __name__ == "__main__":
    main()
