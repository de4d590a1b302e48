"""The update and the torch engine, against a plain padded reference."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.doctor.findings import Fault, NotTried
from rlvr.stages.doctor.machine import usable_device
from rlvr.stages.doctor.workload import (
    LORA,
    padded_backward,
    plain_settings,
    random_groups,
    random_model,
)
from rlvr.stages.policy.compiling import suits_compiling, try_compiling
from rlvr.stages.policy.devices import SAMPLING_TOKENS, choose_dtype
from rlvr.stages.policy.lora import adapter_weights, add_adapters
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.rollout.trial import draw_trial, mismatch_of
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.mismatch import MAX_MISMATCH

FP32_TOLERANCE = 1e-4
BF16_FACTOR = 2
"""In bf16 our error may be this many times that of the padded reference in bf16."""
CASES = ("a prefix tree", "packed rows", "gradient checkpointing", "LoRA")
BUDGET = 1024
"""Tokens in a micro-batch. In fp32, more would not fit a GPU of 24 GB."""
PROMPT = list(range(1, 21))


def gradient_fp32() -> str:
    remedy = "Unset TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, or reinstall torch and transformers."
    return _gradients(torch.float32, remedy)


def gradient_bf16() -> str:
    device = usable_device()
    if device.type == "cuda" and choose_dtype("auto", device) != torch.bfloat16:
        raise NotTried("this GPU has no bf16, so runs use fp32")
    return _gradients(torch.bfloat16, "Set model.precision: fp32.")


def fused_update() -> str:
    device = usable_device()
    if not suits_compiling(device, choose_dtype("auto", device)):
        raise NotTried("it runs only in bf16 on a GPU")
    return _gradients(torch.bfloat16, "Set compute.torch_compile: false.", fused=True)


def torch_engine() -> str:
    device = usable_device()
    policy = Policy(random_model(device), choose_dtype("auto", device))
    engine = TorchEngine(policy, frozenset(), SAMPLING_TOKENS, BUDGET)
    mismatch, limit = (
        mismatch_of(draw_trial(engine, PROMPT, 64), policy),
        MAX_MISMATCH[policy.dtype],
    )
    words = f"log-probs differ from the trainer's by {mismatch:.1e} (limit {limit:g})"
    if not mismatch <= limit:
        raise Fault(f"Its {words}. Reinstall torch and transformers.")
    return f"its {words}"


def take_gradient(model: Any) -> Tensor:
    trained = (each for each in model.parameters() if each.requires_grad)
    flat = torch.cat([full_tensor(each.grad).flatten() for each in trained])
    model.zero_grad()
    return flat


def relative_error(found: Tensor, expected: Tensor) -> float:
    gap, size = (
        torch.linalg.vector_norm(x, dtype=torch.float64) for x in (found - expected, expected)
    )
    return float(gap / size)


def _gradients(dtype: torch.dtype, remedy: str, fused: bool = False) -> str:
    model, errors, repeatable = random_model(usable_device()), [], True
    for case in CASES:
        policy, samples = _policy(model, dtype, case), _samples(model, case)
        expected, limit = _reference(policy, samples)
        if fused and (cause := try_compiling(policy)):
            raise Fault(f"With {case}, it does not compile: {cause}. {remedy}")
        found, again = _our_gradients(policy, samples, case)
        errors.append(relative_error(found, expected))
        repeatable &= torch.equal(found, again)
        if not errors[-1] <= limit:
            gap = f"{errors[-1]:.1e} (limit {limit:.1e})"
            raise Fault(f"With {case}, it differs from the plain gradient by {gap}. {remedy}")
    repeats = "the same twice" if repeatable else "rounded differently each time"
    return f"within {max(errors):.1e} of the plain gradient in {len(CASES)} cases, {repeats}"


def _policy(model: Any, dtype: torch.dtype, case: str) -> Policy:
    policy = Policy(copy.deepcopy(model), dtype)
    if case == "LoRA":
        add_adapters(policy, LORA, seed=0)
        for weight in adapter_weights(policy.model).values():
            torch.nn.init.normal_(weight, std=0.01)  # from zero, half would have no gradient
    return policy


def _samples(model: Any, case: str) -> list[Sample]:
    if case in ("a prefix tree", "LoRA"):
        return random_groups(model, 2, 64, 16)
    apart = random_groups(model, 1, 2, 512 if model.device.type == "cuda" else 256)
    return [replace(each, prompt_ids=np.array([n, n], np.int32)) for n, each in enumerate(apart)]


def _reference(policy: Policy, samples: list[Sample]) -> tuple[Tensor, float]:
    """The plain gradient in fp32, and how far from it ours may be."""
    plain = copy.deepcopy(policy.model).float()
    padded_backward(plain, samples, torch.float32, BUDGET)
    expected = take_gradient(plain)
    if policy.dtype == torch.float32:
        return expected, FP32_TOLERANCE
    padded_backward(plain, samples, policy.dtype, BUDGET)
    return expected, BF16_FACTOR * relative_error(take_gradient(plain), expected)


def _our_gradients(policy: Policy, samples: list[Sample], case: str) -> list[Tensor]:
    if case == "gradient checkpointing":
        policy.recompute_layers()
    batch = Minibatch(policy, samples, plain_settings(), BUDGET)
    gradients = []
    for _ in range(2):
        batch.backward()
        gradients.append(take_gradient(policy.model))
    return gradients
