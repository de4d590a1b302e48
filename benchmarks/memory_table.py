"""The calculated table of docs/scale.md: `python benchmarks/memory_table.py`. Nothing is run."""

import harness  # noqa: F401 (it puts the tests' helpers on the path)
import torch

from rlvr.stages.worker import memory
from support.real_sizes import config_of
from support.reference import settings

GPU = 80 * 10**9
MODELS = {"0.6B": "Qwen3-0.6B", "4B": "Qwen3-4B-Base", "8B": "Qwen3-8B", "32B": "Qwen3-32B"}
METHODS = {"whole": 0, "LoRA 16": 16}


def row(size: str, method: str, workers: int) -> str:
    changes = {"model.lora.rank": METHODS[method], "compute.gradient_checkpointing": True}
    params = settings(changes)
    needs = memory.footprint(config_of(f"Qwen/{MODELS[size]}"), params, torch.bfloat16, workers)
    peaks = [memory.update_peak(needs, GPU, offload) for offload in (False, True)]
    sizes = [needs.loading, *peaks, needs.resting, needs.offloaded, needs.arithmetic]
    cells = [size, method, str(workers), *(f"{n / 1e9:.1f}" for n in [*sizes, needs.checkpoint])]
    return "| " + " | ".join(cells) + " |" if needs.loading < GPU > peaks[1] else ""


if __name__ == "__main__":
    rows = (row(size, method, count) for size in MODELS for method in METHODS for count in (1, 8))
    print(*filter(None, rows), sep="\n")
