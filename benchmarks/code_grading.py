"""HumanEval's reference solutions, graded by rlvr and by the `human-eval` package.

    python -m venv /tmp/human-eval && /tmp/human-eval/bin/pip install human-eval==1.0.3
    python benchmarks/code_grading.py /tmp/human-eval/bin/python

The problems are the copy in that package. Each side's clock runs from the problems to the
verdicts, without imports; rlvr's includes starting and self-testing its sandboxes.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.sandbox import SandboxParams
from rlvr.stages.prepare.code_layouts import read_code_problem
from rlvr.stages.verify.code.grader import CodeGrader

PEER = """
import sys, time
from human_eval.evaluation import evaluate_functional_correctness as evaluate
start = time.perf_counter()
passed = evaluate(sys.argv[1], k=[1], n_workers=int(sys.argv[2]))["pass@1"]
print(time.perf_counter() - start, passed)
"""


def ask_peer(python: str, script: str, *arguments: str) -> str:
    try:
        command = [python, "-c", script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        sys.exit(f"{python} cannot run human-eval. Install it like this:\n\n{__doc__}")
    return done.stdout.splitlines()[-1]


def time_peer(python: str, rows: list[dict[str, Any]], workers: int) -> float:
    samples = [{"task_id": row["task_id"], "completion": row["canonical_solution"]} for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "samples.jsonl")
        file.write_text("\n".join(map(json.dumps, samples)))
        seconds, passed = map(float, ask_peer(python, PEER, str(file), str(workers)).split())
    if passed != 1:
        sys.exit(f"human-eval passed only {passed:.1%} of the references")
    return seconds


def time_rlvr(rows: list[dict[str, Any]], workers: int) -> float:
    start = time.perf_counter()
    pairs = []
    for row in rows:
        code = read_code_problem(row)
        assert code is not None
        problem = Problem(row["task_id"], "code", code.prompt, "", code.checks)
        pairs.append((problem, row["canonical_solution"]))
    with CodeGrader(SandboxParams(), workers) as grader:
        verdicts = grader.grade(pairs)
    if not all(verdict.correct for verdict in verdicts):
        sys.exit("rlvr failed a reference solution")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="an interpreter that has human-eval")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    data = ask_peer(options.python, "from human_eval.data import HUMAN_EVAL; print(HUMAN_EVAL)")
    with gzip.open(data) as file:
        rows = [json.loads(line) for line in file]
    ratios = []
    for _ in range(options.rounds):
        ours = time_rlvr(rows, options.workers)
        theirs = time_peer(options.python, rows, options.workers)
        ratios.append(theirs / ours)
        print(
            f"problems a second: rlvr {len(rows) / ours:.0f}, human-eval {len(rows) / theirs:.0f}"
        )
    print(f"{statistics.median(ratios):.1f}x with {options.workers} workers (median round)")


if __name__ == "__main__":
    main()
