import copy
import json
import math
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from rlvr.flows.run.adopt import adopt_published
from rlvr.stages.policy.lora import adapted_layers, adapter_weights, merged_weights
from rlvr.stages.rollout.engine import Request
from rlvr.stages.worker.local import Worker
from support.batches import learn, plain, sample_of
from support.reference import (
    overlapping_rows,
    plain_logprobs,
    relative_error,
    scored,
    settings,
)
from support.tiny import save_tiny_model, tiny_model, tiny_tokenizer
from support.workspaces import configure, contents, train_here

LORA = {"model.lora.rank": 4, "update.learning_rate": 3e-3, "rollout.engine": "torch"}
REQUESTS = [Request([2, 6, 3 + seed % 2, 7], seed) for seed in range(16)]


def iterate(worker, iteration):
    """Rewards responses that start with the token 3."""
    requests = [Request(each.prompt_ids, each.seed + 100 * iteration) for each in REQUESTS]
    samples = [
        sample_of(
            0, request.prompt_ids, each.token_ids, each.logprobs, (each.token_ids[0] == 3) - 0.5
        )
        for request, each in zip(requests, worker.sample(requests, 3, 1.0), strict=True)
    ]
    return learn(worker, samples)


def trained(base, changes=None, iterations=2):
    worker = Worker(settings(LORA | (changes or {})), base)
    for iteration in range(1, iterations + 1):
        iterate(worker, iteration)
    return worker


def base_weights(model):
    named = model.named_parameters()
    return {n.replace(".base_layer", ""): w.float() for n, w in named if ".lora_" not in n}


@torch.no_grad()
def logprobs(model):
    return torch.cat(plain_logprobs(model, scored(tiny_model(), overlapping_rows())))


def test_adapters_learn_while_the_base_weights_keep_every_bit(tiny_model_folder):
    worker = trained(tiny_model_folder, {"update.weight_decay": 0.1}, iterations=25)
    rewarded = [(0, each.prompt_ids, [3], 1.0) for each in REQUESTS[:2]]
    before, after = scored(tiny_model(), rewarded), scored(worker.policy.model, rewarded)
    for old, new in zip(before, after, strict=True):
        assert math.exp(old.sampler_logprobs[0]) < 0.25 and math.exp(new.sampler_logprobs[0]) > 0.5
    for _ in range(20):
        dict(merged_weights(worker.policy.model))
    found, expected = base_weights(worker.policy.model), base_weights(tiny_model())
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def test_the_base_policy_samples_the_same_whatever_the_lora_settings(tiny_model_folder):
    bare, adapted = (Worker(settings(each), tiny_model_folder) for each in ({}, LORA))
    assert plain(adapted.sample(REQUESTS, 4, 1.0)) == plain(bare.sample(REQUESTS, 4, 1.0))


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "convolution"])
def test_the_merged_policy_and_the_adapter_each_load_and_compute_the_same(tmp_path, architecture):
    from peft import PeftModel

    base = save_tiny_model(tmp_path / "base", architecture)
    worker = trained(base)
    worker.save_policy(tmp_path / "policy")
    expected = logprobs(worker.policy.model)
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "policy")
    adapted = PeftModel.from_pretrained(tiny_model(architecture), tmp_path / "policy/adapter")
    assert not adapted_layers(merged)
    assert relative_error(logprobs(merged), expected) < 1e-5
    assert relative_error(logprobs(adapted.eval()), expected) < 1e-6
    assert relative_error(logprobs(tiny_model(architecture)), expected) > 1e-2


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_gradient_is_the_padded_references_with_kl_from_the_first_model(
    tiny_model_folder, checkpointing
):
    changes = {"update.kl": 0.3, "compute.gradient_checkpointing": checkpointing}
    worker = trained(tiny_model_folder, changes)
    plain = copy.deepcopy(worker.policy.model).eval()
    samples, loss = scored(plain, overlapping_rows()), 0
    with torch.no_grad():
        anchors = plain_logprobs(tiny_model(), samples)
    for sample, values, anchor in zip(
        samples, plain_logprobs(plain, samples), anchors, strict=True
    ):
        gap = anchor - values
        loss -= (values * sample.advantage - 0.3 * (gap.exp() - gap - 1)).mean() / len(samples)
    loss.backward()
    found = {}
    for name, weight in adapter_weights(worker.policy.model).items():
        weight.register_post_accumulate_grad_hook(
            lambda weight, name=name: found.update({name: weight.grad.clone()})
        )
    assert learn(worker, samples)["kl"] > 1e-3
    for name, weight in adapter_weights(plain).items():
        assert relative_error(found[name], weight.grad) < 1e-5


def test_a_resumed_run_stores_the_bytes_of_an_unbroken_one(tiny_model_folder, tmp_path):
    changes = {"update.kl": 0.1}
    trained(tiny_model_folder, changes, iterations=4).save(tmp_path / "unbroken")
    trained(tiny_model_folder, changes, iterations=2).save(tmp_path / "half")
    resumed = Worker(settings(LORA | changes), tiny_model_folder, tmp_path / "half")
    for iteration in (3, 4):
        iterate(resumed, iteration)
    resumed.save(tmp_path / "resumed")
    stored = contents(tmp_path / "resumed")
    assert stored == contents(tmp_path / "unbroken")
    assert not any(str(tiny_model_folder).encode() in content for content in stored.values())
    targets = json.loads(stored["policy/adapter/adapter_config.json"])["target_modules"]
    assert targets == sorted(targets)


def test_the_seed_alone_decides_how_adapters_start(tiny_model_folder):
    def first_factor(seed):
        torch.rand(1)
        worker = trained(tiny_model_folder, {"seed": seed, "update.learning_rate": 0.0}, 1)
        return next(iter(adapter_weights(worker.policy.model).values()))

    assert torch.equal(first_factor(1), first_factor(1))
    assert not torch.equal(first_factor(1), first_factor(2))


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_frozen_layers_are_kept_in_bf16_only_where_that_loses_nothing(tmp_path, stored):
    model = tiny_model().to(stored)
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    worker = trained(tmp_path, {"model.precision": "bf16"})
    found = worker.policy.model
    assert {layer.base_layer.weight.dtype for layer in adapted_layers(found).values()} == {stored}
    assert {weight.dtype for _, weight in merged_weights(found)} == {torch.float32}
    assert all(map(torch.equal, base_weights(found).values(), base_weights(model).values()))


@pytest.mark.slow
@pytest.mark.usefixtures("plain_flows")
def test_a_run_publishes_the_merged_policy_and_goes_on_from_it_elsewhere(new_workspace, capsys):
    lora = {"model.lora.rank": 4}
    workspace = train_here(new_workspace(lora | {"train.iterations": 2}))
    assert (workspace / "artifacts/policy/adapter/adapter_model.safetensors").exists()
    journals = workspace / ".rlvr/runs"
    shutil.rmtree(journals)
    assert "at iteration 2" in adopt_published(workspace / "artifacts", journals)
    configure(workspace, {"train.iterations": 3})
    train_here(workspace)
    assert "resuming at 3" in capsys.readouterr().out
    unbroken = train_here(new_workspace(lora))
    assert contents(workspace / "artifacts") == contents(unbroken / "artifacts")
