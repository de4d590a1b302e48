"""Tokens a second in an update, beside padded transformers."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from rlvr.stages.doctor.findings import Fault
from rlvr.stages.doctor.machine import usable_device
from rlvr.stages.doctor.workload import padded_backward, plain_settings, random_groups, random_model
from rlvr.stages.policy.compiling import suits_compiling, try_compiling
from rlvr.stages.policy.devices import MICRO_BATCH_TOKENS, capacity, choose_dtype
from rlvr.stages.policy.model import Policy
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.trainer import Trainer

PROMPT_TOKENS = 150
LARGE_GPU = 64 * 10**9
"""The baseline holds whole logits, so a smaller device gets shorter responses."""


class Timing(NamedTuple):
    seconds: float
    gigabytes: float | None


def speed() -> str:
    device = usable_device()
    policy, on_gpu = (
        Policy(random_model(device), choose_dtype("auto", device)),
        device.type == "cuda",
    )
    longest = 4096 if on_gpu and capacity(device) > LARGE_GPU else 512
    budget = min(MICRO_BATCH_TOKENS[device.type], 2 * longest)
    samples = random_groups(policy.model, 2, PROMPT_TOKENS, longest)
    baseline = time_padded_update(policy, samples, budget)
    if suits_compiling(device, policy.dtype):
        try_compiling(policy)
    trainer = Trainer(policy, plain_settings(), budget)
    seconds = measure(lambda: trainer.update(samples, 1), device).seconds
    words = (
        f"{sum(each.length for each in samples) / seconds:,.0f} tokens/s, "
        f"{baseline.seconds / seconds:.2f}x padded transformers "
        f"({policy.model.num_parameters() / 1e6:.1f}M parameters, responses of up to {longest}, "
        f"{'fused' if policy.compiled else 'not fused'})"
    )
    if on_gpu and seconds > baseline.seconds:
        raise Fault(f"Only {words}. See the check `fused-update`, and other work in nvidia-smi.")
    return words


def time_padded_update(policy: Policy, samples: list[Sample], budget: int) -> Timing:
    model = policy.model
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def update() -> None:
        padded_backward(model, samples, policy.dtype, budget)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return measure(update, policy.device)


def measure(work: Callable[[], object], device: torch.device) -> Timing:
    """The median of three runs after one to warm up, and a GPU's peak memory in those three."""
    on_gpu, seconds = device.type == "cuda", []
    work()
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else None
    return Timing(statistics.median(seconds), peak)
