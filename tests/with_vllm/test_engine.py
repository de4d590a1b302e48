"""The real vLLM, in this process, where only the first engine is slow to start.

`make test-vllm` builds an environment that has it.
"""

import csv
import json
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.worker.start import start_worker
from support.batches import learn, token_lists
from support.flows import evaluate
from support.on_vllm import LORA, SHAPE, VLLM, largest_gap, requests, samples_of
from support.reference import settings
from support.tiny import save_tiny_model, tiny_model
from support.workspaces import tiny_workspace, train_here

pytestmark = pytest.mark.vllm


def test_after_large_updates_vllm_samples_from_the_trainers_weights(tmp_path):
    """The head is tied, and the model's config asks for top-1."""
    folder = save_tiny_model(tmp_path, eos_token_id=[0, 7], **SHAPE)
    (folder / "generation_config.json").write_text(
        '{"eos_token_id": [0, 7], "do_sample": true, "top_k": 1, "repetition_penalty": 3.0}'
    )
    with closing(start_worker(settings(VLLM | {"rollout.temperature": 0.7}), folder)) as worker:
        model, first = worker.policy.model, samples_of(worker, 16, 0.7)
        assert len({tuple(sample.token_ids) for sample in first}) > 4
        assert {0, 7} <= {sample.token_ids[-1] for sample in first}
        assert not any({0, 7} & set(sample.token_ids[:-1]) for sample in first)
        greedy = token_lists(samples_of(worker, 1, 0))
        for cut in ({"top_k": 1}, {"top_p": 1e-3}):
            asked = [replace(request, **cut) for request in requests(4)]
            assert token_lists(worker.sample(asked, 8, 0.7)) == 4 * greedy
        old = samples_of(worker, 16, 0.7)
        assert token_lists(old) == token_lists(first)
        for _ in (1, 2):
            assert largest_gap(model, old, 0.7) < 1e-3
            learn(worker, old, mismatch_weights=True)
            assert largest_gap(model, old, 0.7) > 0.3
            old = samples_of(worker, 16, 0.7)
        assert largest_gap(model, old, 0.7) < 1e-3


def test_vllm_follows_the_adapters_and_twenty_syncs_leave_the_base_weights_alone(tmp_path):
    with closing(start_worker(settings(LORA), save_tiny_model(tmp_path, **SHAPE))) as worker:
        model, old = worker.policy.model, samples_of(worker)
        for _ in (1, 2):
            learn(worker, old, mismatch_weights=True)
            assert largest_gap(model, old) > 0.3
            old = samples_of(worker)
            assert largest_gap(model, old) < 1e-3
        for _ in range(3, 23):
            assert learn(worker, [], old[0], True)["steps"] == 0
            old = samples_of(worker, 1)
        assert largest_gap(model, old) < 1e-3
    found = {name.replace(".base_layer", ""): weight for name, weight in model.named_parameters()}
    expected = tiny_model(**SHAPE).named_parameters()
    assert all(torch.equal(found[name], weight) for name, weight in expected)


def test_the_flows_train_three_iterations_and_evaluate_on_vllm(plain_flows, tmp_path):
    model = save_tiny_model(tmp_path / "model", **SHAPE)
    changes = {"rollout.engine": "auto", "update.learning_rate": 1e-3}
    longer = {"rollout.max_tokens": 9, "rollout.temperature": 0.5, "update.kl": 0.1}
    changes["train.changes"] = [{"after": 2, "set": longer}]
    workspace = train_here(tiny_workspace(tmp_path / "workspace", model, changes))
    files = sorted((workspace / "artifacts/rollouts").iterdir())
    assert [read_header(file)["engine"] for file in files] == ["vllm"] * 3
    curves = list(csv.DictReader((workspace / "artifacts/curves.csv").read_text().splitlines()))
    assert sum(float(row["steps"]) for row in curves[:2]) > 0
    assert max(float(row["mismatch"]) for row in curves) < 1e-3
    for policy in ("base", "trained"):
        evaluate(workspace, policy)
    assert json.loads((workspace / "metrics.json").read_text())["trained"].keys() == {"holdout"}
