"""The `large` recipe on one of its eight workers, with fake tensors and a fake process group."""

import math

import pytest
import torch

from rlvr.flows.run.scaffold import recipes
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.load import read_yaml
from rlvr.stages.policy.model import Policy, head_chunk
from rlvr.stages.worker import local, memory
from rlvr.stages.worker.sharded import ShardedWorker
from support.batches import learn, sample_of
from support.fake_cluster import fake_worker
from support.real_sizes import config_of
from support.reference import settings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Accessing the data pointer")]
GPU = 80 * 10**9
HERE = {"model.precision": "bf16", "rollout.engine": "torch", "train.max_mismatch": 1e9}


def longest_samples(params, count):
    prompt, response = params.data.max_prompt_tokens, params.rollout.max_tokens
    return [sample_of(0, [n] * prompt, [n] * response, [0] * response, 1) for n in range(count)]


def test_a_worker_loads_only_its_shard_and_steps_within_80_gb(tmp_path, monkeypatch):
    params = settings(flatten(read_yaml(recipes()["large"])) | HERE)
    config = config_of(params.model.name)
    needs = memory.footprint(config, params, torch.bfloat16, 8)
    assert needs.whole > 4 * 32e9
    memory.refuse_if_too_large(needs, GPU, params, training=True, vllm_on_gpu=True)
    monkeypatch.setattr(memory, "refuse_if_too_large", lambda *_, **__: None)  # as on a CPU
    monkeypatch.setattr(local, "capacity", lambda _: GPU)
    monkeypatch.setattr(Policy, "_judge", lambda _: math.inf)  # a forward pass that compares values

    with fake_worker(8, config, tmp_path) as held:
        worker = ShardedWorker(params, tmp_path, None, 0, training=True)
        worker.policy.head_chunk = head_chunk(config.vocab_size, "cuda", GPU)
        # This counts host and device together: the shard, and one weight in two precisions.
        assert held.take_peak() <= needs.whole / 8 + 6 * worker.policy.head.weight.numel()
        assert held.live == pytest.approx(needs.loading, rel=0.01)

        assert learn(worker, longest_samples(params, 8))["steps"] == 1
        assert learn(worker, longest_samples(params, 16))["steps"] == 1  # two micro-batches
        peak = held.take_peak()
        assert held.live == pytest.approx(needs.offloaded, rel=0.01)
    assert peak < memory.USABLE * GPU
    assert peak == pytest.approx(memory.update_peak(needs, GPU, offload=True), rel=0.02)
