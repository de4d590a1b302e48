"""rlvr's whole iteration against TRL's GRPOTrainer, in turn, on the same model, prompts and batch.

    python benchmarks/versus_trl.py short --runs 3 --against 9193438
    python benchmarks/versus_trl.py long --gsm8k TRAIN.jsonl --runs 3 --against 9193438
    python benchmarks/versus_trl.py word-problems --mawps M.jsonl --svamp S.jsonl --trl-iterations 1

short: the default run. long: GSM8K, 2 prompts x 8, 128 tokens, with advantages that alternate in
sign, so that no sample is skipped. word-problems: that recipe, up to its first checkpoint. Loading
the model is outside all times.
"""

import argparse
import json
import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from harness import scratch_folder, watch
from repro import ROOT, exported
from versus.summary import Result, report, report_limit
from versus.workloads import WORKLOADS, prepare

from rlvr.flows.services.environment import variables


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--gsm8k", type=Path, help="GSM8K's train file, for long")
    parser.add_argument("--mawps", type=Path, help="for word-problems")
    parser.add_argument("--svamp", type=Path, help="for word-problems")
    parser.add_argument("--runs", type=int, default=1, help="rounds, with each side once in each")
    parser.add_argument("--against", help="a git revision, as one more side")
    parser.add_argument("--iterations", type=int)
    parser.add_argument("--prompts", type=int, help="in an iteration, if not the workload's own")
    parser.add_argument("--trl-iterations", type=int, help="stop TRL after so many")
    parser.add_argument("--trl-micro-batch", type=int, help="samples in one pass")
    parser.add_argument("--only", choices=["rlvr", "trl"], help="leave the other one out")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    for name in workload.files:
        if not (options.inside or getattr(options, name)):
            parser.error(f"{options.workload} needs --{name}")
    options.iterations = options.iterations or workload.iterations
    options.trl_iterations = options.trl_iterations or options.iterations
    options.trl_micro_batch = options.trl_micro_batch or workload.trl_micro_batch
    return options


def run_here(options: argparse.Namespace) -> dict[str, list[float]]:
    """Each side imports only its own libraries, which count in its memory."""
    if options.only == "rlvr":
        from versus import rlvr_side

        return rlvr_side.run(options.inside)
    from versus import trl_side

    return trl_side.run(options.inside, options.trl_iterations, options.trl_micro_batch)


def using(source: Path) -> AbstractContextManager[None]:
    return variables({"PYTHONPATH": str(source / "src")})


def measure(side: str, source: Path, prepared: Path, options: argparse.Namespace) -> Result:
    """In a new process and a copy of the workspace. A revision runs its own copy of this script."""
    command = [sys.executable, source / "benchmarks" / "versus_trl.py", options.workload]
    command += ["--only", "trl" if side == "trl" else "rlvr"]
    if side == "trl":
        command += ["--trl-iterations", options.trl_iterations]
        command += ["--trl-micro-batch", options.trl_micro_batch]
    with scratch_folder() as folder, using(source):
        workspace = shutil.copytree(prepared, folder / "workspace")
        peak = max(watch([*command, "--inside", workspace]))
        return Result(json.loads((workspace / "result.json").read_text()), peak)


def compare(options: argparse.Namespace, folder: Path) -> dict[str, list[Result]]:
    sources = dict.fromkeys([options.only] if options.only else ["trl", "rlvr"], ROOT)
    if options.against:
        sources[options.against] = exported(options.against, folder / "revision")
    prepared = {source: folder / f"workspace-{n}" for n, source in enumerate(sources.values())}
    for source, workspace in prepared.items():
        with using(source):
            prepare(workspace, options)
    results: dict[str, list[Result]] = {side: [] for side in sources}
    for number in range(1, options.runs + 1):
        for side, source in sources.items():
            results[side].append(measure(side, source, prepared[source], options))
            print(f"run {number}, {side}: {results[side][-1]}", flush=True)
    return results


def main() -> None:
    options = parse()
    if options.inside:
        (options.inside / "result.json").write_text(json.dumps(run_here(options)))
        return
    with scratch_folder() as folder:
        results = compare(options, folder)
    report(results)
    if "rlvr" in results:
        from versus.limit import bandwidth, peak_flops

        report_limit(results["rlvr"], peak_flops(), bandwidth())


if __name__ == "__main__":
    main()
