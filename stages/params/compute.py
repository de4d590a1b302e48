"""The `compute` and `cluster` sections of params.yaml: where a run happens, not what it is."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from rlvr.stages.params.section import (
    MACHINE,
    NO_EFFECT,
    Section,
)


class ComputeParams(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda)$"), MACHINE] = "auto"
    micro_batch_tokens: Annotated[PositiveInt | None, MACHINE] = None
    sampling_tokens: Annotated[PositiveInt | None, MACHINE] = None
    gradient_checkpointing: Annotated[bool, MACHINE] = False
    torch_compile: Annotated[bool, MACHINE] = True
    vllm_memory: Annotated[float, Field(gt=0, le=1), MACHINE] = 0.4
    vllm_tensor_parallel: Annotated[PositiveInt | None, MACHINE] = None
    offload: Annotated[bool, MACHINE] = False


class ClusterParams(Section):
    workers: Annotated[PositiveInt, MACHINE] = 1
    samplers: Annotated[NonNegativeInt, MACHINE] = 0
    address: Annotated[Annotated[str, Field(min_length=1)] | None, NO_EFFECT] = None

    @property
    def size(self) -> int:
        return self.workers + self.samplers

    @property
    def size_name(self) -> str:
        return "cluster.workers plus cluster.samplers" if self.samplers else "cluster.workers"
