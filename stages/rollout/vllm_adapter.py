"""LoRA as an adapter of vLLM's, which then computes and rounds it as the trainer does."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import torch
from safetensors.torch import save_file
from torch import Tensor

from rlvr.stages.policy.architecture import skeleton
from rlvr.stages.policy.lora import NAME, WEIGHTS, adapted_layers, linear_layers, unadapted_experts
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.rollout.vllm_start import as_vllm_sees

Factors = dict[str, Tensor]
"""By peft's names. B includes the scale, so that vLLM multiplies by 1 and changes no bit."""


def engine_settings(model: Any, policy: Policy, rank: int) -> dict[str, Any]:
    """Empty where vLLM takes no such adapter."""
    from vllm.config.lora import MaxLoRARanks
    from vllm.model_executor.model_loader import get_model_cls
    from vllm.model_executor.models import supports_lora

    # With an adapter, vLLM computes experts in Triton; and its GPU kernels for one take no fp32.
    on_cpu = policy.device.type == "cpu"
    has_kernels = not unadapted_experts(model) if on_cpu else policy.dtype != torch.float32
    room = min((each for each in get_args(MaxLoRARanks) if each >= rank), default=None)
    if not (has_kernels and room and supports_lora(get_model_cls(as_vllm_sees(model)))):
        return {}
    targets = sorted({name.rpartition(".")[2] for name in linear_layers(skeleton(model.config))})
    return {"enable_lora": True, "max_lora_rank": room, "lora_target_modules": targets}


def trained_factors(model: Any) -> Factors:
    factors: Factors = {}
    for name, layer in adapted_layers(model).items():
        first, second = (getattr(layer, each)[NAME].weight for each in ("lora_A", "lora_B"))
        factors |= _named(name, first.detach(), second.detach() * layer.scaling[NAME])
    return factors


def random_factors(model: Any, rank: int) -> Factors:
    """For the trial at the start, when there is no adapter yet or B is still zero."""
    factors: Factors = {}
    stream = torch.Generator().manual_seed(0)
    for name, layer in linear_layers(skeleton(model.config)).items():
        shapes = (rank, layer.weight.shape[1]), (layer.weight.shape[0], rank)
        factors |= _named(name, *(torch.randn(shape, generator=stream) for shape in shapes))
    return factors


class VllmAdapter:
    """vLLM reads an adapter from a folder, and takes an id to mean the same weights for ever."""

    def __init__(self, llm: Any, dtype: torch.dtype) -> None:
        self._llm, self._dtype, self._count = llm, dtype, 0
        self._folder = TemporaryDirectory(prefix="rlvr-adapter-")
        self.request: Any = None

    def replace(self, factors: Factors) -> None:
        from vllm.lora.request import LoRARequest

        self.request, folder = None, Path(self._folder.name)
        if not factors:
            return
        whole = {name: full_tensor(each).to("cpu", self._dtype) for name, each in factors.items()}
        rank = len(next(iter(whole.values())))
        config = {"r": rank, "lora_alpha": rank, "target_modules": "all-linear"}
        (folder / "adapter_config.json").write_text(json.dumps(config))
        save_file(whole, folder / "next")
        (folder / "next").replace(folder / WEIGHTS)  # vLLM may still have the last one mapped
        self._count += 1
        request = LoRARequest(f"policy-{self._count}", self._count, str(folder))
        self._llm.llm_engine.add_lora(request)
        self.request = request

    def close(self) -> None:
        self._folder.cleanup()


def _named(layer: str, first: Tensor, second: Tensor) -> Factors:
    name = f"base_model.model.{layer}"
    return {f"{name}.lora_A.weight": first, f"{name}.lora_B.weight": second}
