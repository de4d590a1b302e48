"""The calculated tables of docs/scale.md: `python benchmarks/memory_table.py`. Nothing is run."""

import torch
from transformers import Qwen3Config

from rlvr.stages.params.settings import Params
from rlvr.stages.worker.memory import footprint

SHAPES = {  # width, MLP width, layers, query heads, tied head
    "0.6B": (1024, 3072, 28, 16, True),
    "4B": (2560, 9728, 36, 32, True),
    "8B": (4096, 12288, 36, 32, False),
}
KEY_HEADS, HEAD_SIZE, TOKENS = 8, 128, 8192
METHODS = {"full": Params(), "LoRA 16": Params.model_validate({"model": {"lora": {"rank": 16}}})}


def config(width: int, mlp: int, layers: int, heads: int, tied: bool) -> Qwen3Config:
    return Qwen3Config(
        vocab_size=151936,
        hidden_size=width,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=KEY_HEADS,
        head_dim=HEAD_SIZE,
        tie_word_embeddings=tied,
    )


def row(*cells: str | float) -> str:
    return "| " + " | ".join(c if isinstance(c, str) else f"{c / 1e9:.1f}" for c in cells) + " |"


def state_rows() -> list[str]:
    rows = []
    for name, shape in SHAPES.items():
        for method, params in METHODS.items():
            one, eight = (footprint(config(*shape), params, torch.bfloat16, n) for n in (1, 8))
            # One more than are kept, while the newest is written; then the published one, twice.
            disk = (params.train.keep_checkpoints + 3) * one.checkpoint
            sizes = (one.training, eight.training, one.resting, eight.resting, eight.offloaded)
            rows.append(row(name, method, *sizes, one.checkpoint, disk))
    return rows


def working_rows() -> list[str]:
    rows = []
    for name, shape in SHAPES.items():
        width, mlp, layers, heads, _ = shape
        needs = footprint(config(*shape), Params(), torch.bfloat16, 1)
        # The bytes that autograd keeps of one layer under bf16 autocast, as counted on a CPU.
        layer = TOKENS * (26 * width + 8 * mlp + (16 * heads + 6 * KEY_HEADS) * HEAD_SIZE)
        recomputed = layer + TOKENS * 4 * width * layers
        cache = 4096 * 4 * layers * KEY_HEADS * HEAD_SIZE
        rows.append(row(name, needs.loading, needs.arithmetic, layers * layer, recomputed, cache))
    return rows


if __name__ == "__main__":
    print(*state_rows(), "", *working_rows(), sep="\n")
