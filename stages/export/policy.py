"""A policy's folder in another precision, one file of weights at a time."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from rlvr.stages.errors import UserError

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
INDEX = "model.safetensors.index.json"


def convert_policy(source: Path, target: Path, precision: str) -> None:
    """A LoRA run's adapter is left out: the weights have it merged in."""
    dtype, size = DTYPES[precision], 0
    target.mkdir()
    for file in filter(Path.is_file, sorted(source.iterdir())):
        if file.suffix == ".safetensors":
            size += _convert(file, target / file.name, dtype)
        else:
            shutil.copyfile(file, target / file.name)
    config = json.loads((target / "config.json").read_bytes())
    _write(target / "config.json", _with_dtype(config, str(dtype).removeprefix("torch.")))
    if (target / INDEX).exists():
        index = json.loads((target / INDEX).read_bytes())
        _write(target / INDEX, index | {"metadata": {"total_size": size}})


def _convert(source: Path, target: Path, dtype: torch.dtype) -> int:
    weights = load_file(source)
    for name, weight in weights.items():
        weights[name] = weight.to(dtype) if weight.is_floating_point() else weight
        if not torch.equal(weights[name].isinf(), weight.isinf()):
            raise UserError(f"{name} has values beyond the range of {dtype}. Take bf16.")
    save_file(weights, target, metadata={"format": "pt"})
    return sum(weight.nbytes for weight in weights.values())


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Also in the configurations of a model's parts."""
    parts = {k: _with_dtype(v, dtype) for k, v in config.items() if isinstance(v, dict)}
    return config | parts | {key: dtype for key in ("dtype", "torch_dtype") if key in config}


def _write(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
