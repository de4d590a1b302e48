"""The share of a code data set's own solutions that pass through `rlvr grade`.

    python benchmarks/code_references.py HumanEval.jsonl.gz sanitized-mbpp.json apps.arrow

Every solution of every row is graded. Failures are listed by row, counted from 0.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa


def read_rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".arrow":
        return list(pa.ipc.open_stream(path).read_all().to_pylist())
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if path.suffix == ".json":
        return list(json.loads(content))
    return [json.loads(line) for line in content.splitlines()]


def solutions(row: dict[str, Any]) -> list[str]:
    if "solutions" not in row:
        return [row.get("canonical_solution") or row["code"]]
    listed = row["solutions"] or []
    return list(json.loads(listed) if isinstance(listed, str) else listed)


def grade(rows: list[dict[str, Any]]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        command = [sys.executable, "-m", "rlvr.flows.cli", "grade", "rows.jsonl"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    return [json.loads(line)["status"] for line in done.stdout.splitlines()]


def report(path: Path) -> None:
    rows = read_rows(path)
    pairs = [(index, solution) for index, row in enumerate(rows) for solution in solutions(row)]
    statuses = grade(
        [rows[i] | {"solutions": None, "response": f"```python\n{code}\n```"} for i, code in pairs]
    )
    by_row: dict[int, Counter[str]] = defaultdict(Counter)
    for (index, _), status in zip(pairs, statuses, strict=True):
        by_row[index][status] += 1
    passed = statuses.count("correct")
    print(f"{path.name}: {passed} of {len(pairs)} pass ({passed / len(pairs):.1%})")
    for index, counts in by_row.items():
        if counts["correct"] < counts.total():
            print(f"  row {index}: {dict(counts)}")


if __name__ == "__main__":
    for argument in sys.argv[1:] or sys.exit(__doc__):
        report(Path(argument))
