"""Time the update and the torch engine on this device, beside plain transformers.

    PYTHONPATH=src python benchmarks/device_speed.py [--response-tokens 4096] [--small]

The model is that of `rlvr doctor`. This needs only torch, transformers and peft.
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

from rlvr.stages.doctor.speed import PROMPT_TOKENS, Timing, measure, time_padded_update
from rlvr.stages.doctor.workload import GROUP_SIZE, plain_settings, random_groups, random_model
from rlvr.stages.policy.compiling import try_compiling
from rlvr.stages.policy.devices import MICRO_BATCH_TOKENS, choose_device, choose_dtype
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.trainer import Trainer

SAMPLED_TOKENS = 32
KERNELS = {  # by the first pattern in a kernel's name
    "attention": "flash|fmha|triton_tem",
    "matrix products": "gemm|nvjet|cutlass",
    "optimizer": "multi_tensor",
    "elementwise and the rest": "",
}


def report(name: str, timing: Timing, baseline: Timing, tokens: int) -> None:
    peak = f", {timing.gigabytes:.1f} GB" if timing.gigabytes else ""
    rate, ratio = tokens / timing.seconds, baseline.seconds / timing.seconds
    print(f"  {name:28} {timing.seconds:.3f} s, {rate:,.0f} tokens/s, {ratio:.2f}x{peak}")


def report_kernels(work: Callable[[], object]) -> None:
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as run:
        work()
        torch.cuda.synchronize()
    spent: Counter[str] = Counter()
    for kernel in run.key_averages():
        kind = next(kind for kind, pattern in KERNELS.items() if re.search(pattern, kernel.key))
        spent[kind] += kernel.self_device_time_total / 1000
    print("    ms on the GPU: " + ", ".join(f"{kind} {spent[kind]:.0f}" for kind in KERNELS))


def time_sampling(policy: Policy, samples: list[Sample], budget: int) -> None:
    """With no stop token, both sides write every response to its limit."""
    requests = [Request(each.prompt_ids.tolist(), seed) for seed, each in enumerate(samples)]
    room = len(samples) * (PROMPT_TOKENS + SAMPLED_TOKENS)
    engine = TorchEngine(policy, frozenset(), room, budget)
    prompts = policy.tensor([request.prompt_ids for request in requests])

    def generate() -> None:
        policy.model.config._attn_implementation = "sdpa"
        with policy.autocast():
            policy.model.generate(prompts, do_sample=True, top_k=0, max_new_tokens=SAMPLED_TOKENS)

    tokens, baseline = len(samples) * SAMPLED_TOKENS, measure(generate, policy.device)
    print(f"sampling {len(samples)} responses of {SAMPLED_TOKENS} tokens")
    report("transformers' generate", baseline, baseline, tokens)
    ours = measure(lambda: engine.sample(requests, SAMPLED_TOKENS, 1.0), policy.device)
    report("the torch engine", ours, baseline, tokens)


def time_updates(policy: Policy, samples: list[Sample], budget: int) -> None:
    tokens, on_gpu = sum(each.length for each in samples), policy.device.type == "cuda"
    print(f"an update on {len(samples)} responses, {tokens:,} tokens, in {policy.dtype}")
    baseline = time_padded_update(policy, samples, budget)
    report("padded transformers", baseline, baseline, tokens)

    def time_ours(name: str, recompute: bool = False) -> None:
        trainer = Trainer(policy, plain_settings(recompute), budget)
        report(name, measure(lambda: trainer.update(samples, 1), policy.device), baseline, tokens)
        if on_gpu:
            report_kernels(lambda: trainer.update(samples, 1))

    time_ours("rlvr, not compiled")
    if on_gpu:
        start, cause = time.perf_counter(), try_compiling(policy)
        print(f"  compiling took {time.perf_counter() - start:.0f} s", cause or "")
        if policy.compiled:
            time_ours("rlvr")
            time_ours("rlvr, gradient checkpointing", recompute=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", action="store_true", help="a tiny model, as on a CPU")
    parser.add_argument("--response-tokens", type=int, default=4096, help="the longest response")
    parser.add_argument("--prompts", type=int, default=4, help=f"each has {GROUP_SIZE} responses")
    parser.add_argument("--micro-batch-tokens", type=int)
    options = parser.parse_args()
    if options.response_tokens < 4 or options.prompts < 1:
        parser.error("--response-tokens must be at least 4, and --prompts at least 1")
    device = choose_device("auto")
    budget = options.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
    policy = Policy(random_model(device, options.small), choose_dtype("auto", device))
    samples = random_groups(policy.model, options.prompts, PROMPT_TOKENS, options.response_tokens)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}, {policy.model.num_parameters():,} parameters")
    time_sampling(policy, samples, budget)
    time_updates(policy, samples, budget)


if __name__ == "__main__":
    main()
