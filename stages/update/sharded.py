"""FSDP2: each worker holds a run of every weight's rows, and layers are gathered as they run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from transformers.modeling_layers import GradientCheckpointingLayer

from rlvr.stages.policy.model import Policy
from rlvr.stages.update.process_group import ProcessGroup


class ShardedGroup(ProcessGroup):
    """The workers of torch's default process group."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._roots: dict[Policy, torch.nn.Module] = {}

    def shard(self, policy: Policy) -> None:
        """From here on the policy computes only inside `forward`."""
        mesh = init_device_mesh(policy.device.type, (self.size,))
        # Layers travel in the arithmetic's precision; gradients are added up in fp32.
        precision = MixedPrecisionPolicy(policy.dtype, torch.float32, cast_forward_inputs=False)
        for module in reversed(list(policy.model.modules())):
            if isinstance(module, GradientCheckpointingLayer):
                fully_shard(module, mesh=mesh, mp_policy=precision)
        root = self._roots[policy] = _Root(policy.model)
        fully_shard(root, mesh=mesh, reshard_after_forward=True)
        for module in root.modules():
            if isinstance(module, FSDPModule):
                # A sum, not a mean: the loss is already divided by the whole step's counts.
                module.set_gradient_divide_factor(1.0)
                module.set_force_sum_reduction_for_comms(True)

    def exchange(self, figures: dict[str, float]) -> Sequence[dict[str, float]]:
        everyone: list[Any] = [None] * self.size
        distributed.all_gather_object(everyone, figures)
        return everyone

    def forward(self, policy: Policy, compute: Callable[[], Tensor]) -> Tensor:
        result: Tensor = self._roots[policy](compute)
        return result


class _Root(torch.nn.Module):
    """Gathers the embedding and the head once for a micro-batch.

    The head runs once a chunk, and workers have different numbers of chunks, so it cannot gather
    for itself.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()
