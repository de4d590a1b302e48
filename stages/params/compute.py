"""The `compute` and `cluster` sections of params.yaml: where a run happens, not what it is."""

from typing import Annotated

from pydantic import Field, PositiveInt

from rlvr.stages.params.section import Section


class ComputeParams(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda)$")] = "auto"
    micro_batch_tokens: PositiveInt | None = None
    sampling_tokens: PositiveInt = 32768
    gradient_checkpointing: bool = False
    vllm_memory: Annotated[float, Field(gt=0, le=1)] = 0.4
    offload: bool = False


class ClusterParams(Section):
    workers: PositiveInt = 1
    address: Annotated[str, Field(min_length=1)] | None = None
