"""Check gradients on this device, and time sampling and the update beside a padded baseline.

    PYTHONPATH=src python benchmarks/device_check.py [--response-tokens 4096] [--small]

The model has Qwen3-0.6B's shape and random weights, so nothing is downloaded. This needs torch,
transformers, peft, pyarrow, numpy and pydantic, and exits with 1 if a gradient is wrong.
"""

import argparse
import copy
import random
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, Qwen3Config

from rlvr.stages.params.model import LoraParams
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.loading import choose_device, choose_dtype
from rlvr.stages.policy.logprobs import pack_responses
from rlvr.stages.policy.lora import adapter_weights, add_adapters
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.update.batch import Sample
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.trainer import Trainer
from rlvr.stages.worker.local import MICRO_BATCH_TOKENS
from support.batches import sample_of

QWEN3_SMALLEST = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": True,
}
SMALL = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
GROUP_SIZE = 8
FP32_TOLERANCE = 1e-4
BF16_FACTOR = 2
"""In bf16 our error may be this many times that of the padded baseline in bf16."""


def padded_backward(model: Any, samples: list[Sample], dtype: torch.dtype, budget: int) -> None:
    """GRPO's on-policy gradient, from padded rows, whole logits and the model's own attention."""
    model.config._attn_implementation = "sdpa"
    device = model.device
    rows = max(1, budget // max(len(each.prompt_ids) + len(each.token_ids) for each in samples))
    for start in range(0, len(samples), rows):
        part = samples[start : start + rows]
        sequences = [torch.tensor(each.prompt_ids + each.token_ids) for each in part]
        ids = pad_sequence(sequences, batch_first=True).to(device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = model(input_ids=ids[:, :-1], use_cache=False).logits
        picked = logits.float().log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
        terms = [
            each.advantage * row[len(each.prompt_ids) - 1 :][: len(each.token_ids)].mean()
            for each, row in zip(part, picked, strict=True)
        ]
        (-torch.stack(terms).sum() / len(samples)).backward()


def take_gradient(model: Any) -> Tensor:
    flat = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
    model.zero_grad()
    return flat


def random_tokens(model: Any, count: int) -> list[int]:
    return [random.randrange(model.config.vocab_size) for _ in range(count)]


def random_groups(
    model: Any, groups: int, prompt_tokens: int, response_tokens: int
) -> list[Sample]:
    """Lengths vary from a quarter of the limit up to it, and every sample has an advantage."""
    samples = []
    for group in range(groups):
        prompt = random_tokens(model, prompt_tokens)
        for index in range(GROUP_SIZE):
            tokens = random_tokens(model, random.randint(response_tokens // 4, response_tokens))
            samples.append(sample_of(group, prompt, tokens, [0.0] * len(tokens), (-1.0) ** index))
    return samples


def gradient_agrees(
    model: Any, samples: list[Sample], dtype: torch.dtype, budget: int, option: str
) -> bool:
    policy = Policy(copy.deepcopy(model), dtype)
    if option == "LoRA":
        add_adapters(policy, LoraParams(rank=16), seed=0)
        for weight in adapter_weights(policy.model).values():
            torch.nn.init.normal_(weight, std=0.01)  # from zero, half would have no gradient
    plain = copy.deepcopy(policy.model).float()
    padded_backward(plain, samples, torch.float32, budget)
    expected = take_gradient(plain)

    def error(of: Any) -> float:
        gap = torch.linalg.vector_norm(take_gradient(of) - expected, dtype=torch.float64)
        return float(gap / torch.linalg.vector_norm(expected, dtype=torch.float64))

    limit = FP32_TOLERANCE
    if dtype != torch.float32:
        padded_backward(plain, samples, dtype, budget)
        limit = BF16_FACTOR * error(plain)
    params = Params.model_validate({"compute": {"gradient_checkpointing": option == "recompute"}})
    Trainer(policy, params, budget)
    Minibatch(policy, samples, params, budget).backward()
    found = error(policy.model)
    shapes = "+".join(sorted({pack.shape for pack in pack_responses(policy, samples, budget)}))
    verdict = "ok" if found <= limit else "WRONG"
    print(
        f"gradient {dtype!s:15} {shapes:10} {option:10} {found:.1e} (limit {limit:.1e}) {verdict}"
    )
    return found <= limit


def measure(work: Callable[[], object], device: torch.device) -> tuple[float, str]:
    """The median of three runs after one to warm up, and it in words with a GPU's peak memory."""
    on_gpu, seconds = device.type == "cuda", []
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(4):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[1:])
    peak = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else ""
    return median, f"{median:.3g} s{peak}"


def report(name: str, ours: tuple[float, str], padded: tuple[float, str]) -> None:
    print(f"{name}: rlvr {ours[1]}; padded {padded[1]}; ratio {padded[0] / ours[0]:.2f}")


def time_sampling(policy: Policy, samples: list[Sample], tokens: int, budget: int) -> None:
    """With no stop token, both sides write every response to its limit."""
    requests = [Request(each.prompt_ids, seed) for seed, each in enumerate(samples)]
    room = len(samples) * (len(samples[0].prompt_ids) + tokens)
    engine = TorchEngine(policy, frozenset(), room, budget)
    prompts = policy.tensor([each.prompt_ids for each in samples])

    def padded() -> None:
        policy.model.config._attn_implementation = "sdpa"
        with policy.autocast():
            policy.model.generate(prompts, do_sample=True, top_k=0, max_new_tokens=tokens)

    ours = measure(lambda: engine.sample(requests, tokens, 1.0), policy.device)
    report("sampling", ours, measure(padded, policy.device))


def time_update(policy: Policy, samples: list[Sample], budget: int) -> None:
    """The tokens are not the policy's own, so the guard on the sampler is lifted."""
    params = Params.model_validate({"train": {"max_mismatch": 1e9}})
    trainer = Trainer(policy, params, budget)
    ours = measure(lambda: trainer.update(samples, 1), policy.device)
    trainer.move_optimizer_state(torch.device("cpu"))
    optimiser = torch.optim.AdamW(policy.model.parameters(), 2e-5, fused=True)

    def padded() -> None:
        padded_backward(policy.model, samples, policy.dtype, budget)
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    report("update", ours, measure(padded, policy.device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", action="store_true", help="a tiny model, to try this on a CPU")
    parser.add_argument("--response-tokens", type=int, help="when timing; 256, or 16 if small")
    options = parser.parse_args()
    tokens = 16 if options.small else 256
    if options.response_tokens is not None and (tokens := options.response_tokens) < 4:
        parser.error("--response-tokens must be at least 4")
    device = choose_device("auto")
    budget, dtype = MICRO_BATCH_TOKENS[device.type], choose_dtype("auto", device)
    random.seed(0)
    torch.manual_seed(0)
    shape = QWEN3_SMALLEST | (SMALL | {"head_dim": 8} if options.small else {})
    with device:
        model = AutoModelForCausalLM.from_config(Qwen3Config(**shape), dtype=torch.float32).eval()
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}, {model.num_parameters() / 1e6:.1f}M parameters")
    shared = random_groups(model, 2, 64, 16)
    apart = [
        replace(s, prompt_ids=random_tokens(model, 2)) for s in random_groups(model, 1, 2, 128)
    ]
    cases = [(shared, ""), (apart, ""), (apart, "recompute"), (shared, "LoRA")]
    verdicts = [
        gradient_agrees(model, samples, precision, budget, option)
        for precision in (torch.float32, torch.bfloat16)
        for samples, option in cases
    ]
    samples = random_groups(model, 2, 150, tokens)
    print(f"timing 2 prompts of 150 tokens x {GROUP_SIZE} responses of up to {tokens}, in {dtype}")
    time_sampling(Policy(model, dtype), samples, tokens, budget)
    time_update(Policy(model, dtype), samples, budget)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
