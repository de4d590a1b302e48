"""Writing a policy as a plain checkpoint, a few layers at a time."""

import copy
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import GenerationConfig
from transformers.core_model_loading import revert_weight_conversion

from rlvr.stages.policy.lora import ADAPTER, adapter_weights, merged_weights, save_adapter
from rlvr.stages.policy.model import full_tensor

FILE_BYTES = 5 * 10**9
"""About as much is in host memory at once."""
Weights = Iterable[tuple[str, Tensor]]


def save_policy(model: Any, tokenizer: Any, base: Path, folder: Path, writes: bool = True) -> None:
    """A plain model, with its adapter inside. Workers that share it all call this; one `writes`."""
    adapter = {name: full_tensor(weight).cpu() for name, weight in adapter_weights(model).items()}
    if not writes:
        for _ in merged_weights(model):  # each weight is gathered from every worker
            pass
        return
    plain_config(model).save_pretrained(folder)
    _savable(model.generation_config).save_pretrained(folder)
    _write_weights(as_in_a_checkpoint(model, merged_weights(model)), folder)
    tokenizer.save_pretrained(folder)
    if model.config.get_text_config() is not model.config:
        for file in base.glob("*processor_config.json"):  # vLLM reads them to serve images
            shutil.copyfile(file, folder / file.name)
    if adapter:
        save_adapter(model, adapter, folder / ADAPTER)


def plain_config(model: Any) -> Any:
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__], torch.float32
    return config


def as_in_a_checkpoint(model: Any, weights: Weights) -> Iterator[tuple[str, Tensor]]:
    """Under the names and in the shapes that files have, which vLLM expects too."""
    for _, layer in groupby(weights, lambda item: re.findall(r"\.\d+\.", item[0])[:1]):
        whole = {name: full_tensor(weight) for name, weight in layer}
        yield from revert_weight_conversion(model, whole).items()


def _savable(generation: Any) -> Any:
    try:
        generation.validate(strict=True)
    except ValueError:
        # Published models carry settings that load but that transformers refuses to save.
        special = ("bos_token_id", "eos_token_id", "pad_token_id")
        return GenerationConfig(**{name: getattr(generation, name) for name in special})
    return generation


def _write_weights(weights: Weights, folder: Path) -> None:
    """One file, or several with an index. `save_pretrained` would need all weights at once."""
    parts, total = [], 0
    for number, part in enumerate(_parts(weights), 1):
        save_file(part, folder / f"{number}.part", metadata={"format": "pt"})
        parts.append(list(part))
        total += sum(weight.nbytes for weight in part.values())
        part.clear()
    places: dict[str, str] = {}
    for number, names in enumerate(parts, 1):
        file = f"model-{number:05}-of-{len(parts):05}" if len(parts) > 1 else "model"
        (folder / f"{number}.part").rename(folder / f"{file}.safetensors")
        places |= dict.fromkeys(names, f"{file}.safetensors")
    if len(parts) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def _parts(weights: Weights) -> Iterator[dict[str, Tensor]]:
    part: dict[str, Tensor] = {}
    size = 0
    for name, weight in weights:
        if part and size + weight.nbytes > FILE_BYTES:
            yield part
            part, size = {}, 0
        part[name] = weight.cpu().contiguous()
        size += weight.nbytes
    yield part
