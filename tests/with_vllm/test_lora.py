"""LoRA on the real vLLM, with one worker and with two."""

from contextlib import closing

import pytest
import torch
from transformers import AutoModelForCausalLM

from rlvr.stages.rollout.engine import Request
from rlvr.stages.update.batch import Sample
from rlvr.stages.worker.interface import start_worker
from support.reference import plain_logprobs, settings
from support.tiny import save_tiny_model, tiny_model

pytestmark = pytest.mark.vllm
SHAPE = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.05}
LORA = {
    "rollout.engine": "vllm",
    "model.precision": "fp32",
    "model.lora.rank": 4,
    "update.learning_rate": 3e-3,
    "compute.offload": True,
}
REQUESTS = [Request([2, 3, 4, 5] * 70 + [6], seed) for seed in range(8)]


def samples_of(worker, requests=REQUESTS):
    return [
        Sample(0, request.prompt_ids, completion.token_ids, completion.logprobs, -1.0)
        for request, completion in zip(requests, worker.sample(requests, 8, 1.0), strict=True)
    ]


@torch.no_grad()
def largest_gap(model, samples):
    pairs = zip(samples, plain_logprobs(model, samples), strict=True)
    return max((torch.tensor(s.sampler_logprobs) - e).abs().max().item() for s, e in pairs)


def test_vllm_follows_the_adapters_and_twenty_syncs_leave_the_base_weights_alone(tmp_path):
    with closing(start_worker(settings(LORA), save_tiny_model(tmp_path, **SHAPE))) as worker:
        model, old = worker.policy.model, samples_of(worker)
        for iteration in (1, 2):
            worker.update(old, iteration, True, old[0])
            assert largest_gap(model, old) > 0.3
            old = samples_of(worker)
            assert largest_gap(model, old) < 1e-3
        for iteration in range(3, 23):
            assert worker.update([], iteration, True, old[0])["steps"] == 0
            old = samples_of(worker, REQUESTS[:1])
        assert largest_gap(model, old) < 1e-3
    found = {name.replace(".base_layer", ""): weight for name, weight in model.named_parameters()}
    expected = tiny_model(**SHAPE).named_parameters()
    assert all(torch.equal(found[name], weight) for name, weight in expected)


def test_each_of_two_workers_feeds_its_own_vllm_from_the_shards(tmp_path):
    params = settings(LORA | {"cluster.workers": 2, "compute.device": "cpu"})
    with closing(start_worker(params, save_tiny_model(tmp_path / "base", **SHAPE))) as workers:
        old = samples_of(workers)
        assert workers.update(old, 1, True, old[0])["mismatch"] < 1e-3
        new = samples_of(workers, REQUESTS[:1]) + samples_of(workers)
        workers.save_policy(tmp_path / "policy")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "policy")
    assert largest_gap(merged, old) > 0.3
    assert largest_gap(merged, new) < 1e-3
