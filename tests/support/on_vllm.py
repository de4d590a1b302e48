"""What the tests on real vLLM share."""

import torch

from rlvr.stages.rollout.engine import Request
from support.batches import sample_of
from support.reference import plain_logprobs

SHAPE = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.05}
"""vLLM's attention kernels need heads of at least 32."""
VLLM = {"rollout.engine": "vllm", "model.precision": "fp32", "update.learning_rate": 3e-3}
LORA = VLLM | {"model.lora.rank": 4, "compute.offload": True}


def requests(count):
    """Their prefix spans cache blocks."""
    return [Request([2, 3, 4, 5] * 70 + [6], seed) for seed in range(count)]


def samples_of(worker, count=8, temperature=1.0):
    asked = requests(count)
    return [
        sample_of(0, request.prompt_ids, completion.token_ids, completion.logprobs, -1.0)
        for request, completion in zip(asked, worker.sample(asked, 8, temperature), strict=True)
    ]


@torch.no_grad()
def largest_gap(model, samples, temperature=1.0):
    pairs = zip(samples, plain_logprobs(model, samples, temperature), strict=True)
    return max((torch.tensor(s.sampler_logprobs) - e).abs().max().item() for s, e in pairs)
