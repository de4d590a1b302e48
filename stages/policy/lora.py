"""Low-rank adapters, through peft. They are merged into copies, never into the base weights."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.errors import UserError
from rlvr.stages.policy.model import Policy, full_tensor

if TYPE_CHECKING:
    from rlvr.stages.params.model import LoraParams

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


def unadapted_experts(model: Any) -> int:
    """How many weights lie in stacks of experts' matrices, which are no linear layers."""
    modules = (each for each in model.modules() if hasattr(each, "num_experts"))
    return sum(w.numel() for each in modules for w in each.parameters(False) if w.ndim == 3)


def add_adapters(policy: Policy, lora: "LoraParams", seed: int) -> None:
    """Freeze the model and add adapters, which change no output until they are trained."""
    layers = linear_layers(policy.model)
    inject_adapters(policy.model, lora, seed)
    for layer in layers.values():
        # Most models are published in bf16. Where that is also the arithmetic, fp32 adds nothing.
        narrow = layer.weight.data.to(policy.dtype)
        if torch.equal(narrow.float(), layer.weight):
            layer.weight.data = narrow


def inject_adapters(model: Any, lora: "LoraParams", seed: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    targets = list(linear_layers(model))
    config = LoraConfig(
        task_type="CAUSAL_LM", r=lora.rank, lora_alpha=lora.alpha, target_modules=targets
    )
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it right by itself
        # peft draws on the CPU whatever the device, so every worker starts alike.
        torch.default_generator.manual_seed(derive_seed(seed, "lora"))
        try:
            inject_adapter_in_model(config, model, NAME).eval()
        except ValueError as error:
            raise UserError(f"model.lora does not suit this model: {error} Set rank: 0.") from error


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


def base_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Without the adapters, under a plain model's names, and tied ones once. None is gathered."""
    seen = set()
    for name, weight in model.state_dict(keep_vars=True).items():
        if ".lora_" not in name and id(weight) not in seen:
            seen.add(id(weight))
            yield name.replace(".base_layer.", "."), weight.detach()


def merged_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """The whole weights of a plain fp32 model that computes the same, one at a time."""
    layers = {f"{name}.weight": layer for name, layer in adapted_layers(model).items()}
    for name, weight in base_weights(model):
        merged = full_tensor(weight)
        merged = merged.float() if merged.is_floating_point() else merged
        yield name, merged + _change(layers[name]) if name in layers else merged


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
