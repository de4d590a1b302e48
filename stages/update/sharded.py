"""FSDP2: each worker holds a run of every weight's rows, and layers are gathered as they run."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.nn.modules.module import register_module_parameter_registration_hook

from rlvr.stages.policy.loading import read_model
from rlvr.stages.policy.model import Policy, layers_of
from rlvr.stages.update.process_group import ProcessGroup

Rows = dict[Tensor, Tensor]
"""For each weight's placeholder, this worker's rows of it, on the device."""


class ShardedGroup(ProcessGroup):
    """The workers of torch's default process group."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def exchange(self, figures: dict[str, float]) -> Sequence[dict[str, float]]:
        everyone: list[Any] = [None] * self.size
        distributed.all_gather_object(everyone, figures)
        return everyone

    def read_rows(
        self, folder: Path, device: torch.device, dtype: torch.dtype, frozen: bool
    ) -> tuple[Any, Rows]:
        """A model of placeholders, and its rows. Only one weight at a time is whole on the host.

        Matrices that stay `frozen` are kept in `dtype`, if that loses nothing.
        """
        rows: Rows = {}

        def keep_rows(module: nn.Module, name: str, weight: Any) -> None:
            if weight.is_meta or weight in rows:
                return
            whole = weight.detach()
            narrow = frozen and whole.ndim > 1 and torch.equal(whole.to(dtype), whole)
            own = self.rows_of(len(whole))
            rows[weight] = whole[own].to(device, dtype if narrow else torch.float32, copy=True)
            # transformers ties two stored weights only if they are equal, so each keeps its sum.
            weight.data = whole.sum(dtype=torch.float32).expand(whole.shape)
            weight._is_hf_initialized = True

        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # its threads would read all weights ahead
        with register_module_parameter_registration_hook(keep_rows):
            return read_model(folder, device, dtype), rows

    def shard(self, model: Any, rows: Rows, device: torch.device, dtype: torch.dtype) -> Policy:
        """Weights that are not placeholders, such as adapters, are divided as they are."""
        mesh = init_device_mesh(device.type, (self.size,))
        in_layers = {weight for layer in layers_of(model) for weight in layer.parameters()}
        empty, shards = {}, {}
        for weight in filter(rows.__contains__, model.parameters()):
            own = rows.pop(weight) if weight in in_layers else rows.pop(weight).float()
            whole = torch.empty(weight.shape, dtype=own.dtype, device="meta")
            spread = DTensor.from_local(
                own, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride()
            )
            empty[weight], shards[weight] = nn.Parameter(whole), nn.Parameter(spread)
        names = [(n, w) for n, w in model.named_parameters(remove_duplicate=False) if w in shards]
        model.load_state_dict({n: empty[w] for n, w in names}, strict=False, assign=True)
        root = _Root(model)
        _fully_shard(root, mesh, dtype)
        root.model.load_state_dict({n: shards[w] for n, w in names}, strict=False, assign=True)
        return Policy(model, dtype, run=root)


def _fully_shard(root: "_Root", mesh: Any, dtype: torch.dtype) -> None:
    # Layers travel in the arithmetic's precision; gradients are added up in fp32.
    precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for layer in reversed(layers_of(root)):
        fully_shard(layer, mesh=mesh, mp_policy=precision)
    fully_shard(root, mesh=mesh, reshard_after_forward=True)
    for module in root.modules():
        if isinstance(module, FSDPModule):
            # A sum, not a mean: the loss is already divided by the whole step's counts.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)


class _Root(nn.Module):
    """Gathers the embedding and the head once for a micro-batch.

    The head runs once a chunk, and workers have different numbers of chunks, so it cannot gather
    for itself.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Any]) -> Any:
        return compute()
