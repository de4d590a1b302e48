"""What a worker warns of."""

from rlvr.stages.params.settings import Params
from rlvr.stages.policy.lora import unadapted_experts
from rlvr.stages.policy.model import Policy
from rlvr.stages.worker.memory import Footprint, update_peak

NO_VLLM = "CUDA is here but vLLM is not, so sampling is slower. Add the [vllm] extra."
ROUNDED_ADAPTERS = (
    "vLLM takes no adapter for this model here, so it samples from merged weights, rounded to "
    "bf16. rollout.engine: torch samples with the adapter."
)


def not_compiled(cause: str) -> str:
    return (
        f"The update is not compiled, and so is slower ({cause}). "
        "Set compute.torch_compile: false to skip the attempt."
    )


def before_training(policy: Policy, params: Params, needs: Footprint, room: int) -> list[str]:
    found = []
    if params.model.lora.rank and (experts := unadapted_experts(policy.model)):
        found.append(
            f"LoRA does not adapt this model's experts ({4 * experts / needs.whole:.0%} of its "
            "weights), only its other linear layers. model.lora.rank: 0 trains them."
        )
    peak = update_peak(needs, room, params.compute.offload)
    if policy.device.type == "cuda" and peak > room:
        found.append(
            f"An update of the longest samples may need {peak / 1e9:.0f} GB, and the GPU has "
            f"{room / 1e9:.0f}. Set compute.gradient_checkpointing or compute.offload, or lower "
            "compute.micro_batch_tokens."
        )
    return found
