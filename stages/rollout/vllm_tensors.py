"""The tensors inside vLLM's model: emptying, reloading and reading them.

This is the one file that knows vLLM's internals. tests/with_vllm holds them on the real engine.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlvr.stages.rollout.checksums import checksum, summed

Weights = Iterable[tuple[str, Tensor]]
WIDTHS = ("input_size_per_partition", "input_size", "embedding_dim")


class VllmTensors:
    def __init__(self, llm: Any, dtype: torch.dtype) -> None:
        self._llm, self._dtype = llm, dtype
        (self._model,) = llm.apply_model(lambda model: model)
        self._written_directly: set[Any] = set()

    @torch.no_grad()
    def replace(self, weights: Weights) -> list[str]:
        """Fill every weight with NaN, reload, and return those in which a NaN is left."""
        for _, weight in self._weights():
            weight.fill_(torch.nan)
        for layer in self._packed().values():
            layer.cpu_linear = _not_a_number
        with _nan_for_empty(), _without_adapters(self._model):
            rest = {"weights_iterator": self._lending_storage(weights)}
            self._llm.collective_rpc("reload_weights", kwargs=rest)
        if self._packed():
            self._pack_again()
        return [name for name, tensor in self._tensors() if tensor.isnan().any()]

    def write_directly(self, names: list[str]) -> None:
        """From now on, show vLLM's loader these weights themselves.

        A reload shows it stand-ins on the meta device and records the calls to their
        `weight_loader`. What a model copies into them by itself is lost, as gpt-oss's experts are.
        """
        modules = dict(self._model.named_modules())
        self._written_directly |= {modules[name.rpartition(".")[0]] for name in names}

    def checksums(self) -> dict[str, int]:
        """Of each tensor and each adapter's factor here, and as summed over a split engine."""
        from vllm.distributed import get_tp_group

        sums = {name: checksum(tensor, self._dtype) for name, tensor in self._tensors()}
        for name, layer in self._model.named_modules():
            for kind in ("lora_a_stacked", "lora_b_stacked"):
                slices = [checksum(each, self._dtype) for each in getattr(layer, kind, ())]
                sums |= {f"{name}.{kind}.{index}": each for index, each in enumerate(slices)}
                sums |= {f"{name}.{kind}": torch.stack(slices).sum()} if slices else {}
        found, group = {name: int(value) for name, value in sums.items()}, get_tp_group()
        whole = summed(sums, group.device_group) if group.world_size > 1 else {}
        return found | {f"{name}, whole": value for name, value in whole.items()}

    def _weights(self) -> Iterator[tuple[str, Tensor]]:
        """Parameters, and the buffers that a checkpoint holds."""
        stored = self._model.state_dict().keys()
        buffers = [(name, each) for name, each in self._model.named_buffers() if name in stored]
        for name, weight in [*self._model.named_parameters(), *buffers]:
            if weight.is_floating_point():
                yield name, weight.data

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        """A matrix that the CPU build has packed out of sight is seen by its product with ones."""
        yield from self._weights()
        for name, layer in self._packed().items():
            width = next(getattr(layer, each) for each in WIDTHS if hasattr(layer, each))
            ones = torch.ones(1, width, dtype=layer.weight.dtype)
            yield f"{name}.packed", layer.cpu_linear(ones, layer.weight, None)

    def _pack_again(self) -> None:
        """The CPU build computes from packed weights. A reload packs no tied head and no expert."""
        for layer in self._packed().values():
            if layer.cpu_linear is _not_a_number and layer.weight.numel():
                layer.quant_method.process_weights_after_loading(layer)
        for layer in self._model.modules():
            if kernel := getattr(layer._modules.get("quant_method"), "moe_kernel", None):
                kernel.fused_experts.process_weights_after_loading(layer)

    def _packed(self) -> dict[str, Any]:
        return {name: m for name, m in self._model.named_modules() if "cpu_linear" in vars(m)}

    def _lending_storage(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        """A generator, so that it starts once vLLM has put its stand-ins in place."""
        from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info

        for layer in self._written_directly:
            reload = get_layerwise_info(layer)
            for name, weight in reload.kernel_tensors[0].items():
                if weight.shape == getattr(layer, name).shape:
                    setattr(layer, name, weight)
            reload.load_numel = 1  # "partly loaded", which vLLM prepares for its kernels at the end
        yield from weights


def _not_a_number(states: Tensor, *_: Any) -> Tensor:
    return states * torch.nan


@contextmanager
def _without_adapters(model: Any) -> Iterator[None]:
    """An adapter's layer wraps the plain one, and some models look for their weights by name."""
    named = model.named_modules(remove_duplicate=False)
    wrappers = {name: layer for name, layer in named if "base_layer" in layer._modules}
    try:
        for name, wrapper in wrappers.items():
            model.set_submodule(name, wrapper.base_layer)
        yield
    finally:
        for name, wrapper in wrappers.items():
            model.set_submodule(name, wrapper)


@contextmanager
def _nan_for_empty() -> Iterator[None]:
    """vLLM joins parts, such as q, k and v, in `torch.empty`. A missing part is then NaN too."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
