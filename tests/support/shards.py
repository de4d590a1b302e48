"""The cases of tests/cluster/test_shards.py, and the two processes that run them over gloo."""

import json
import os
from unittest.mock import patch

import torch
from torch import distributed

from rlvr.stages.rollout.engine import Request
from rlvr.stages.worker import local
from rlvr.stages.worker.network import ONE_HOST
from rlvr.stages.worker.sharded import ShardedWorker
from support.batches import learn, sample_of
from support.fused import fused_on_a_cpu
from support.reference import overlapping_rows, settings

LORA, BF16, KL = {"model.lora.rank": 3}, {"model.precision": "bf16"}, {"update.kl": 0.1}
FUSED = {"compute.torch_compile": True, "compute.gradient_checkpointing": True}
CASES = {
    "a tied head that is stored twice, in chunks": (None, {}),
    "LoRA in bf16 on weights in bf16": ("Qwen3", LORA | BF16 | KL),
    "a reference in bf16": ("Llama", BF16 | KL),
    "experts that are stored one by one": ("Qwen3-MoE", KL),
    "quantized experts, and attention of its own": ("gpt-oss", LORA),
    "towers that are kept": ("Gemma 3", KL),
    "towers that are dropped": ("Ministral 3", {}),
    "recurrent layers": ("Qwen3.5", LORA),
    "the fused update after its trial": ("Qwen3", FUSED | KL),
}


def train_case(kind, case, folder, out):
    """A step on given samples, with the head in several chunks; then the sampler is checked."""
    changes = {"rollout.engine": "torch", "train.max_mismatch": 1e9, "update.learning_rate": 1e-5}
    params = settings(changes | {"compute.torch_compile": False} | CASES[case][1])
    with fused_on_a_cpu(), patch.object(local, "suits_compiling", lambda *_: True):
        worker = kind(params, folder / case / "base", None, 0, training=True)
        worker.policy.head_chunk = 5
        rows = overlapping_rows()
        learn(worker, [sample_of(g, p, t, [0] * len(t), value) for g, p, t, value in rows])
        assert worker.policy.compiled == params.compute.torch_compile
        worker.save(out)
        drawn = worker.sample([Request([2, 3], seed) for seed in range(4)], 8, 1.0)
        metrics = learn(worker, [sample_of(0, [2, 3], d.token_ids, d.logprobs, 1) for d in drawn])
    (out / "metrics.json").write_text(json.dumps(metrics))


def run_pair(folder):
    torch.multiprocessing.spawn(_run_all, (folder,), 2)


def _run_all(rank, folder):
    os.environ.update(ONE_HOST)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    for case in CASES:
        train_case(ShardedWorker, case, folder, folder / case / "two")
    distributed.destroy_process_group()
