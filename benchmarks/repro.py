"""A whole `dvc repro` of a tiny model, which is nearly all start-up, beside another revision's.

python benchmarks/repro.py [--against 9193438] [--rounds 3]
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
from harness import scratch_folder
from safetensors.numpy import load_file

from support.tiny import save_tiny_model, write_tiny_problems
from support.workspaces import OWN_SERVER, TINY, command, configure

ROOT = Path(__file__).resolve().parent.parent
ROUNDING = 1e-5
"""For log-probs and weights, whose sums another revision may take in another order."""
SINCE_FORMAT_2 = ("loss_mask", "length", "turns", "stop_reason", "policy_version")


def exported(revision: str, folder: Path) -> Path:
    """That revision's source. It runs on this environment's libraries."""
    folder.mkdir()
    command(ROOT, "git", "archive", "--output", folder / "source.tar", revision)
    command(folder, "tar", "xf", "source.tar")
    return folder


def new_workspace(source: Path, workspace: Path, model: Path) -> dict[str, str | None]:
    """A tiny one, as that source makes it. Returns the variables that run that source."""
    variables = OWN_SERVER | {"PYTHONPATH": str(source / "src")}
    where = command(model, sys.executable, "-c", "import rlvr; print(rlvr.__file__)", **variables)
    assert where.stdout.startswith(str(source)), where.stdout
    command(model, "rlvr", "init", workspace, **variables)
    write_tiny_problems(workspace / "problems.jsonl")
    configure(workspace, TINY | {"model.name": str(model)})
    return variables


def repro_seconds(source: Path, workspace: Path, model: Path) -> float:
    """In a new workspace, so Prefect's and MLflow's databases are made too."""
    variables = new_workspace(source, workspace, model)
    start = time.perf_counter()
    command(workspace, "dvc", "repro", **variables)
    return time.perf_counter() - start


def format_1_rows(file: Path) -> list[dict[str, object]]:
    table = pq.read_table(file)
    added = {"problem_id"} if "reward" in table.column_names else {*SINCE_FORMAT_2}
    return table.drop_columns(list(added & {*table.column_names})).to_pylist()


def logprob_gap(before: Path, now: Path, pattern: str) -> float:
    """The largest, over those tables. Every other cell has to be equal."""
    old, new = (
        {file.relative_to(side): format_1_rows(file) for file in side.glob(pattern)}
        for side in (before, now)
    )
    rows = ([row for name in sorted(side) for row in side[name]] for side in (old, new))
    first, second = ([each for row in side for each in row.pop("logprobs", ())] for side in rows)
    assert first and old == new, now
    return max(abs(one - other) for one, other in zip(first, second, strict=True))


def weight_gap(one: Path, other: Path) -> float:
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return max(float(abs(first[name] - second[name]).max()) for name in first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="9193438", help="a git revision")
    parser.add_argument("--rounds", type=int, default=3)
    options, ratios = parser.parse_args(), []
    with scratch_folder() as folder:
        model = save_tiny_model(folder / "model")
        sources = {"before": exported(options.against, folder / "source"), "now": ROOT}
        for source in sources.values():
            command(source, sys.executable, "-m", "compileall", "-q", "flows", "stages")
        for number in range(options.rounds):
            sides = list(sources)[:: -1 if number % 2 else 1]
            places = {side: folder / f"{side}-{number}" for side in sides}
            seconds = {side: repro_seconds(sources[side], places[side], model) for side in sides}
            before, now = (places[side] / "artifacts" for side in sources)
            assert logprob_gap(before, now, "**/*.parquet") <= ROUNDING
            assert weight_gap(before / "policy", now / "policy") <= ROUNDING
            ratios.append(seconds["before"] / seconds["now"])
            print(f"{options.against}: {seconds['before']:.1f} s, now: {seconds['now']:.1f} s")
    print(f"{median(ratios):.2f}x as fast, with the same tokens, verdicts and advantages")


if __name__ == "__main__":
    main()
