"""Check the update and the torch engine on this device against a plain padded reference.

    PYTHONPATH=src python benchmarks/device_check.py [--small]

The model has Qwen3-0.6B's shape and random weights, so nothing is downloaded. This needs torch,
transformers, peft, pyarrow, numpy and pydantic, and exits with 1 if a check fails.
"""

import argparse
import copy
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from device_workload import padded_backward, random_groups, random_model, random_tokens, sample_of
from torch import Tensor

from rlvr.stages.params.model import LoraParams
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.compiling import try_compiling
from rlvr.stages.policy.devices import MICRO_BATCH_TOKENS, SAMPLING_TOKENS, choose_device
from rlvr.stages.policy.lora import adapter_weights, add_adapters
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.trainer import MAX_MISMATCH, Trainer

FP32_TOLERANCE = 1e-4
BF16_FACTOR = 2
"""In bf16 our error may be this many times that of the padded baseline in bf16."""


def take_gradient(model: Any) -> Tensor:
    flat = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
    model.zero_grad()
    return flat


def verdict(what: str, policy: Policy, found: float, limit: float, remark: str = "") -> bool:
    way = f"{policy.dtype!s:15} {'compiled' if policy.compiled else '':8}"
    word = "ok" if found <= limit else "WRONG"
    print(f"{what:24} {way} {found:.1e} (limit {limit:.1e}) {word}{remark}")
    return found <= limit


def policy_of(model: Any, dtype: torch.dtype, lora: bool = False) -> Policy:
    policy = Policy(copy.deepcopy(model), dtype)
    if lora:
        add_adapters(policy, LoraParams(rank=16), seed=0)
        for weight in adapter_weights(policy.model).values():
            torch.nn.init.normal_(weight, std=0.01)  # from zero, half would have no gradient
    return policy


def require_compiled(policy: Policy) -> None:
    if cause := try_compiling(policy):
        sys.exit(f"The update does not compile here: {cause}")


def gradient_agrees(
    model: Any, samples: list[Sample], dtype: torch.dtype, option: str, compiled: bool
) -> bool:
    policy, budget = (
        policy_of(model, dtype, option == "LoRA"),
        MICRO_BATCH_TOKENS[model.device.type],
    )
    plain = copy.deepcopy(policy.model).float()
    padded_backward(plain, samples, torch.float32, budget)
    expected = take_gradient(plain)

    def error(found: Tensor) -> float:
        gap = torch.linalg.vector_norm(found - expected, dtype=torch.float64)
        return float(gap / torch.linalg.vector_norm(expected, dtype=torch.float64))

    limit = FP32_TOLERANCE
    if dtype != torch.float32:
        padded_backward(plain, samples, dtype, budget)
        limit = BF16_FACTOR * error(take_gradient(plain))
    if compiled:
        require_compiled(policy)
    if option == "recompute":
        policy.recompute_layers()
    batch, gradients = Minibatch(policy, samples, Params(), budget), []
    for _ in range(2):
        batch.backward()
        gradients.append(take_gradient(policy.model))
    shapes = "+".join(sorted({pack.shape for pack in batch.packs}))
    remark = ", the same twice" if torch.equal(*gradients) else ", rounds differently each time"
    return verdict(f"gradient {shapes} {option}", policy, error(gradients[0]), limit, remark)


def sampler_agrees(model: Any, dtype: torch.dtype, compiled: bool) -> bool:
    policy, budget = policy_of(model, dtype), MICRO_BATCH_TOKENS[model.device.type]
    if compiled:
        require_compiled(policy)
    prompts = [random_tokens(model, length) for length in (20, 64)]
    requests = [Request(prompts[seed % 2], seed) for seed in range(8)]
    drawn = TorchEngine(policy, frozenset(), SAMPLING_TOKENS, budget).sample(requests, 32, 1.0)
    samples = [
        sample_of(0, request.prompt_ids, each.token_ids, each.logprobs, 1.0)
        for request, each in zip(requests, drawn, strict=True)
    ]
    unguarded = Params.model_validate({"train": {"max_mismatch": 1e9}})
    mismatch = Trainer(policy, unguarded, budget).check_sampler(samples)["mismatch"]
    return verdict("sampler's log-probs", policy, mismatch, MAX_MISMATCH[dtype])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", action="store_true", help="a tiny model, to try this on a CPU")
    model = random_model(choose_device("auto"), parser.parse_args().small)
    shared = random_groups(model, 2, 64, 16)
    apart = [
        replace(s, prompt_ids=np.array(random_tokens(model, 2)))
        for s in random_groups(model, 1, 2, 1024)
    ]
    cases = [(shared, ""), (apart, ""), (apart, "recompute"), (shared, "LoRA")]
    ways = [(torch.float32, False), (torch.bfloat16, False)]
    if model.device.type == "cuda":
        ways.append((torch.bfloat16, True))
    verdicts = []
    for dtype, compiled in ways:
        verdicts += [gradient_agrees(model, s, dtype, option, compiled) for s, option in cases]
        verdicts.append(sampler_agrees(model, dtype, compiled))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
