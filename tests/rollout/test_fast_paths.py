"""Sampling by the lean pass and with a shared trunk, against the model's own forward pass."""

import random
from itertools import cycle

import pytest
import torch

from rlvr.stages.policy.lora import add_adapters
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.onednn import use_onednn
from rlvr.stages.rollout import decoders
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.lean_llama import has_lean_pass
from rlvr.stages.rollout.torch_engine import TorchEngine
from support.batches import sample_of, token_lists
from support.reference import plain_logprobs, settings
from support.tiny import ARCHITECTURES, END, SIZES, tiny_model

TRUNK = random.Random(0).choices(range(1, 8), k=decoders.SHORTEST_TRUNK)


def requests(*prompts):
    return [Request(prompt, seed) for seed, prompt in zip(range(12), cycle(prompts))]


def engine(model, wave_tokens=4096, prefill_tokens=1024):
    return TorchEngine(Policy(model), frozenset([END]), wave_tokens, prefill_tokens)


def largest_gap(model, sampler, asked):
    pairs = zip(asked, sampler.sample(asked, 8, 1.0), strict=True)
    samples = [sample_of(0, r.prompt_ids, c.token_ids, c.logprobs, 1.0) for r, c in pairs]
    expected = torch.cat(plain_logprobs(model, samples))
    return (torch.cat([torch.tensor(s.sampler_logprobs) for s in samples]) - expected).abs().max()


@pytest.mark.parametrize("onednn", [False, True][: 1 + torch.backends.mkldnn.is_available()])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_the_lean_pass_gives_the_models_logprobs(monkeypatch, family, changes, onednn):
    monkeypatch.setitem(ARCHITECTURES, "family", (family, SIZES))
    model = tiny_model("family", **changes)
    if onednn:
        use_onednn(model)
    sampler = engine(model)
    assert has_lean_pass(Policy(model))
    for _ in range(2):
        for weight in model.parameters():  # biases start at zero, and norms at one
            weight.data += 0.05 * torch.randn_like(weight)
        assert largest_gap(model, sampler, requests([2, 3, 4], [2, 3, 5, 6, 7])) < 1e-5


def test_other_models_keep_their_own_pass():
    adapted = Policy(tiny_model())
    add_adapters(adapted, settings({"model.lora.rank": 2}).model.lora, 0)
    others = [tiny_model("sliding"), tiny_model("gpt2"), tiny_model(hidden_act="gelu")]
    for policy in [adapted, Policy(tiny_model(), torch.bfloat16), *map(Policy, others)]:
        assert not has_lean_pass(policy)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("endings", [[[]], [[2], [3]], [[], [2, 3, 4], [2, 5]]])
@pytest.mark.parametrize("prefill_tokens", [1, 1024])
def test_logprobs_after_a_trunk_are_the_models(architecture, endings, prefill_tokens):
    model, asked = tiny_model(architecture), requests(*(TRUNK + each for each in endings))
    assert largest_gap(model, engine(model, prefill_tokens=prefill_tokens), asked) < 1e-5


def test_a_trunk_counts_once_in_a_wave_and_changes_no_token(monkeypatch):
    model, asked, waves = tiny_model(), requests([*TRUNK, 2], [*TRUNK, 3, 4]), []
    start = decoders.TrunkDecoder.start
    monkeypatch.setattr(decoders.TrunkDecoder, "start", lambda *g: waves.append(1) or start(*g))
    found = engine(model, wave_tokens=len(TRUNK) + 12 * (2 + 8)).sample(asked, 8, 1.0)
    monkeypatch.setattr(decoders, "SHORTEST_TRUNK", 999)
    assert token_lists(found) == token_lists(engine(model).sample(asked, 8, 1.0))
    assert len(waves) == 1
