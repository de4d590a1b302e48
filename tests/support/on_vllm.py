"""What the tests on real vLLM share."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM

from rlvr.stages.policy.architecture import text_model
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.vllm_start import sparing_the_trainer
from rlvr.stages.worker.start import start_sampler, start_worker
from support.batches import learn, sample_of
from support.reference import plain_logprobs, settings

SHAPE = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.05}
"""vLLM's attention kernels need heads of at least 32."""
VLLM = {"rollout.engine": "vllm", "model.precision": "fp32", "update.learning_rate": 3e-3}
LORA = VLLM | {"model.lora.rank": 4, "compute.offload": True}
ROUNDING = {"fp32": 1e-4, "bf16": 0.03}
"""The most that rounding explains of a mean gap."""


class Trained(NamedTuple):
    engine: str
    stale: float
    """The mean gap of the samples from before the steps."""
    fresh: float
    kl: float
    warnings: str

    def follows(self, precision):
        return self.fresh < ROUNDING[precision] and self.stale > 0.15 and self.kl > 0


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


@torch.no_grad()
def mean_gap(model, samples):
    pairs = zip(samples, plain_logprobs(model, samples), strict=True)
    return torch.cat([torch.tensor(s.sampler_logprobs) - e for s, e in pairs]).abs().mean().item()


def train_family(base, folder, changes):
    """Two large steps with KL. The sampler is then compared with the published policy, in fp32."""
    warnings = []
    params = settings({"update.kl": 0.05, "update.learning_rate": 3e-3} | changes)
    with closing(
        start_sampler(params, partial(start_worker, base=base), warnings.append)
    ) as worker:
        first = samples_of(worker, 4)
        learn(worker, first)
        metrics = learn(worker, samples_of(worker, 4))
        last = samples_of(worker, 4)
        worker.save_policy(folder)
        warnings.append(worker.take_update_advice())
    published = AutoModelForCausalLM.from_pretrained(folder)
    return Trained(
        engine=worker.engine_name,
        stale=mean_gap(published, first),
        fresh=mean_gap(published, last),
        kl=metrics["kl"],
        warnings=" ".join(filter(None, warnings)),
    )


def served_gap(folder, precision):
    """Between transformers and a vLLM that reads the folder by itself, as `vllm serve` does."""
    from vllm import LLM, SamplingParams

    model, asked = AutoModelForCausalLM.from_pretrained(folder), requests(4)
    with sparing_the_trainer(text_model(model)):
        llm = LLM(
            str(folder),
            dtype={"fp32": "float32", "bf16": "bfloat16"}[precision],
            max_model_len=300,
            enforce_eager=True,
            skip_tokenizer_init=True,
            language_model_only=True,  # the tiny models have no image processor
            use_tqdm_on_load=False,
        )
    try:
        prompts = [{"prompt_token_ids": each.prompt_ids} for each in asked]
        options = SamplingParams(max_tokens=8, logprobs=0, flat_logprobs=True, detokenize=False)
        outputs = [each.outputs[0] for each in llm.generate(prompts, options, use_tqdm=False)]
    finally:
        llm.llm_engine.engine_core.shutdown()
    prompt = asked[0].prompt_ids
    samples = [sample_of(0, prompt, each.token_ids, each.logprobs.logprobs, 0) for each in outputs]
    return mean_gap(model, samples)
