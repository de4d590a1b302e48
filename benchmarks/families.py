"""A tiny random model of each family, on both engines: the table of docs/models.md.

    .venv-vllm/bin/python benchmarks/families.py [FAMILY...]

`make test-vllm` builds that environment. This exits with 1 if a family fails.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from harness import scratch_folder

from support.families import FAMILIES, save_family
from support.on_vllm import ROUNDING, served_gap, train_family

PRECISION = "bf16"


def row(family: str, folder: Path) -> tuple[list[str], bool]:
    base, cells, passed = save_family(folder / "base", family), [family], True
    for engine, rank in product(("torch", "vllm"), (0, 4)):
        changes = {"rollout.engine": engine, "model.lora.rank": rank, "model.precision": PRECISION}
        trained = train_family(base, folder / f"{engine}-{rank}", changes)
        merged = ", merged" if "merged weights" in trained.warnings else ""
        cells.append(f"{trained.fresh:.3f} / {trained.stale:.2f}{merged}")
        passed &= trained.follows(PRECISION)
    served = max(served_gap(folder / f"vllm-{rank}", PRECISION) for rank in (0, 4))
    return [*cells, f"{served:.3f}"], passed and served < ROUNDING[PRECISION]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", default=list(FAMILIES), metavar="FAMILY")
    families, failed = parser.parse_args().families, []
    if unknown := set(families) - FAMILIES.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(FAMILIES)}")
    print("| family | torch, whole | torch, LoRA | vLLM, whole | vLLM, LoRA | served by vLLM |")
    print("| --- | --- | --- | --- | --- | --- |")
    for family in families:
        with scratch_folder() as folder:
            cells, passed = row(family, folder)
        print("| " + " | ".join(cells) + " |", flush=True)
        failed += [] if passed else [family]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
