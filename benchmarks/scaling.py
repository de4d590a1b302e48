"""Ten times the prompts, and ten times the response length, against the model's arithmetic.

    python benchmarks/scaling.py

The model is SmolLM2-135M's shape cut to 6 layers, with random weights: its responses never end
early and share nothing, so no saving hides a cost. Each case runs in a process of its own.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from harness import scratch_folder, watch

PROMPT, GROUP, LAYERS, WIDTH, VOCABULARY = 32, 8, 6, 576, 8192
CASES = {"base": (4, 32), "10x prompts": (40, 32), "10x length": (4, 320)}


def measure(prompts: int, length: int) -> dict[str, float]:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from rlvr.stages.params.settings import Params
    from rlvr.stages.policy.devices import SAMPLING_TOKENS
    from rlvr.stages.policy.model import Policy
    from rlvr.stages.rollout.engine import Request
    from rlvr.stages.rollout.torch_engine import TorchEngine
    from rlvr.stages.update.trainer import Trainer
    from support.batches import sample_of

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=1536,
        num_hidden_layers=LAYERS,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    policy, budget = Policy(LlamaForCausalLM(config)), 1024
    engine = TorchEngine(policy, frozenset(), SAMPLING_TOKENS, budget)
    texts = torch.randint(VOCABULARY, (prompts, PROMPT)).tolist()
    requests = [Request(texts[n // GROUP], n) for n in range(prompts * GROUP)]
    start = time.perf_counter()
    completions = engine.sample(requests, length, 1.0)
    samples = [
        sample_of(n // GROUP, request.prompt_ids, drawn.token_ids, drawn.logprobs, (-1.0) ** n)
        for n, (request, drawn) in enumerate(zip(requests, completions, strict=True))
    ]
    Trainer(policy, Params(), budget).update(samples, 1)
    seconds = time.perf_counter() - start
    weights = sum(weight.numel() for weight in policy.model.parameters())
    tokens = prompts * (PROMPT + GROUP * length)
    pairs = prompts * (PROMPT**2 / 2 + GROUP * length * (PROMPT + length / 2))
    # Two forward passes, and a backward pass that costs two more.
    return {"seconds": seconds, "flop": 4 * (2 * weights * tokens + 4 * LAYERS * WIDTH * pairs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    if inside := parser.parse_args().inside:
        Path(inside[1]).write_text(json.dumps(measure(*CASES[inside[0]])))
        return
    results = []
    with scratch_folder() as folder:
        for name in CASES:
            peak = max(watch([sys.executable, __file__, "--inside", name, folder / "result"]))
            results.append(json.loads((folder / "result").read_text()))
            took, needs = (results[-1][key] / results[0][key] for key in ("seconds", "flop"))
            print(
                f"{name:12} {results[-1]['seconds']:6.1f} s: {took:4.1f}x the time for "
                f"{needs:4.1f}x the arithmetic; peak {peak / 1e9:.2f} GB"
            )


if __name__ == "__main__":
    main()
