"""Labelled responses, graded by rlvr and by stock math-verify with the same number of processes.

    python benchmarks/math_grading.py responses.jsonl

Rows hold `answer`, `response` and `correct`. Each side starts afresh for each round, and its clock
includes starting its processes and importing SymPy. rlvr's own process also does exact comparisons,
so CPU time over all processes is given beside the wall time.
"""

import argparse
import json
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def stock_verdict(pair: tuple[str, str]) -> bool:
    from math_verify import parse, verify

    logging.disable()
    gold, response = pair
    return bool(verify(parse(rf"\boxed{{{gold}}}"), parse(response)))


def grade_with_stock(pairs: list[tuple[str, str]], workers: int) -> list[bool]:
    if workers == 1:
        return [stock_verdict(pair) for pair in pairs]
    with multiprocessing.Pool(workers) as pool:
        return pool.map(stock_verdict, pairs, chunksize=8)


def grade_with_rlvr(pairs: list[tuple[str, str]], workers: int) -> list[bool]:
    from rlvr.stages.artifacts.problems import Problem
    from rlvr.stages.params.verify import VerifyParams
    from rlvr.stages.user_code import UserCode
    from rlvr.stages.verify.verifier import Verifier

    attempts = [(Problem("", "math", "", gold), response) for gold, response in pairs]
    with Verifier(VerifyParams(), UserCode(Path()), workers) as verifier:
        return [verdict.correct for verdict in verifier.grade(attempts)]


SIDES = {"math-verify": grade_with_stock, "rlvr": grade_with_rlvr}


def run_side(side: str, file: Path, workers: int) -> dict[str, float]:
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    start = time.perf_counter()
    verdicts = SIDES[side]([(row["answer"], row["response"]) for row in rows], workers)
    outcomes = list(zip(verdicts, (row["correct"] for row in rows), strict=True))
    return {
        "wall": time.perf_counter() - start,
        "cpu": sum(os.times()[:4]),
        "rows": len(rows),
        "accepted": outcomes.count((True, False)),
        "rejected": outcomes.count((False, True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(run_side(options.side, options.file, options.workers)))
        return
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    for _ in range(options.rounds):
        for side in SIDES:
            command = [sys.executable, *sys.argv, "--side", side]
            runs[side].append(json.loads(subprocess.check_output(command)))
    stock, ours = (_report(side, runs[side]) for side in SIDES)
    print(
        f"rlvr is {stock['wall'] / ours['wall']:.1f}x as fast, and "
        f"{stock['cpu'] / ours['cpu']:.1f}x by CPU time ({options.workers} workers each)"
    )


def _report(side: str, runs: list[dict[str, float]]) -> dict[str, float]:
    median = {key: statistics.median_low(run[key] for run in runs) for key in runs[0]}
    agreement = 1 - (median["accepted"] + median["rejected"]) / median["rows"]
    print(
        f"{side:12} {median['wall']:5.1f} s, {median['cpu']:5.1f} s of CPU; {agreement:.1%} agree, "
        f"{median['accepted']} wrongly accepted, {median['rejected']} wrongly rejected"
    )
    return median


if __name__ == "__main__":
    main()
