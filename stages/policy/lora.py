"""Low-rank adapters, through peft. They are merged into copies, never into the base weights."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.errors import UserError
from rlvr.stages.params.model import LoraParams
from rlvr.stages.policy.model import Policy, full_tensor

ADAPTER = "adapter"
"""The adapter's folder, inside that of the merged policy."""
WEIGHTS = "adapter_model.safetensors"
NAME = "default"


def linear_layers(model: Any) -> dict[str, Any]:
    """The layers that get an adapter: every linear one but the output head."""
    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
    }


def add_adapters(policy: Policy, lora: LoraParams, seed: int) -> None:
    """Freeze the model and add adapters, which change no output until they are trained."""
    from peft import LoraConfig, inject_adapter_in_model

    layers = linear_layers(policy.model)
    config = LoraConfig(
        task_type="CAUSAL_LM", r=lora.rank, lora_alpha=lora.alpha, target_modules=list(layers)
    )
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it right by itself
        # peft draws on the CPU whatever the device, so every worker starts alike.
        torch.default_generator.manual_seed(derive_seed(seed, "lora"))
        try:
            inject_adapter_in_model(config, policy.model, NAME).eval()
        except ValueError as error:
            raise UserError(f"model.lora does not suit this model: {error} Set rank: 0.") from error
    for layer in layers.values():
        # Most models are published in bf16. Where that is also the arithmetic, fp32 adds nothing.
        narrow = layer.weight.data.to(policy.dtype)
        if torch.equal(narrow.float(), layer.weight):
            layer.weight.data = narrow


def adapted_layers(model: Any) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}


@contextmanager
def adapters_off(policy: Policy) -> Iterator[Policy]:
    """The policy as it was before training."""
    layers = adapted_layers(policy.model).values()
    trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
    for layer in layers:
        layer.enable_adapters(False)
    for weight in trained:
        weight.requires_grad_()  # peft froze them, and FSDP2 would remember that from this pass
    try:
        yield policy
    finally:
        for layer in layers:
            layer.enable_adapters(True)


def merged_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """The weights of a plain model that computes the same, one at a time and tied ones once."""
    layers, seen = adapted_layers(model), set()
    for name, weight in model.state_dict(keep_vars=True).items():
        if ".lora_" in name or id(weight) in seen:
            continue
        seen.add(id(weight))
        merged = full_tensor(weight)
        if name.endswith(".base_layer.weight"):
            merged = merged + _change(layers[name.removesuffix(".base_layer.weight")])
        yield name.replace(".base_layer.", "."), merged


def adapter_weights(model: Any) -> dict[str, Tensor]:
    """Under the names that peft stores them by."""
    return {
        f"base_model.model.{name}.{factor}.weight": getattr(layer, factor)[NAME].weight
        for name, layer in adapted_layers(model).items()
        for factor in ("lora_A", "lora_B")
    }


def save_adapter(model: Any, weights: dict[str, Tensor], folder: Path) -> None:
    config = copy.copy(model.peft_config[NAME])
    # A set's order and the base model's path would differ from one run to the next.
    config.target_modules, config.base_model_name_or_path = sorted(config.target_modules), None
    config.save_pretrained(folder)
    save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})


@torch.no_grad()
def load_adapter(model: Any, folder: Path) -> None:
    stored = load_file(folder / WEIGHTS)
    for name, weight in adapter_weights(model).items():
        weight.copy_(stored[name])


def _change(layer: Any) -> Tensor:
    product = full_tensor(layer.lora_B[NAME].weight) @ full_tensor(layer.lora_A[NAME].weight)
    scale: float = layer.scaling[NAME]
    return (product.T if layer.fan_in_fan_out else product) * scale
