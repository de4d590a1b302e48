"""The real vLLM. `make test-vllm` builds an environment that has it."""

import csv
from contextlib import closing

import psutil
import pytest
import torch

from rlvr.flows.prepare import prepare
from rlvr.flows.train import train
from rlvr.stages.artifacts.samples import read_rollouts
from rlvr.stages.evaluate.results import read_evaluation
from rlvr.stages.rollout.engine import Request
from rlvr.stages.update.batch import Sample
from rlvr.stages.worker.local import Worker
from support.first_run import ENDLESS
from support.processes import started, survivors, wait_for
from support.reference import plain_logprobs, settings
from support.tiny import save_tiny_model
from support.workspaces import configure, tiny_workspace

pytestmark = pytest.mark.vllm
SHAPE = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.05}
"""vLLM's attention kernels need heads of at least 32."""


def samples_of(worker, requests, temperature):
    completions = worker.sample(requests, 8, temperature)
    return [
        Sample(0, request.prompt_ids, completion.token_ids, completion.logprobs, -1.0)
        for request, completion in zip(requests, completions, strict=True)
    ]


def largest_gap(worker, samples, temperature):
    with torch.no_grad():
        expected = plain_logprobs(worker.policy.model, samples, temperature)
    pairs = zip(samples, expected, strict=True)
    return max((torch.tensor(s.sampler_logprobs) - e).abs().max().item() for s, e in pairs)


def test_after_large_updates_vllm_samples_from_the_trainers_weights(tmp_path):
    """The head is tied, the prefix spans cache blocks, and the model's config asks for top-1."""
    folder = save_tiny_model(tmp_path, eos_token_id=[0, 7], **SHAPE)
    (folder / "generation_config.json").write_text(
        '{"eos_token_id": [0, 7], "do_sample": true, "top_k": 1, "repetition_penalty": 3.0}'
    )
    changes = {"rollout.engine": "vllm", "rollout.temperature": 0.7, "update.learning_rate": 3e-3}
    worker = Worker(settings(changes | {"model.precision": "fp32"}), folder)
    requests = [Request([2, 3, 4, 5] * 70 + [6], seed) for seed in range(16)]
    try:
        first = samples_of(worker, requests, 0.7)
        assert len({tuple(sample.token_ids) for sample in first}) > 4
        assert {0, 7} <= {sample.token_ids[-1] for sample in first}
        assert not any({0, 7} & set(sample.token_ids[:-1]) for sample in first)
        old = samples_of(worker, requests, 0.7)
        assert [sample.token_ids for sample in old] == [sample.token_ids for sample in first]
        for iteration in (1, 2):
            assert largest_gap(worker, old, 0.7) < 1e-3
            worker.update(old, iteration, True, old[0])
            assert largest_gap(worker, old, 0.7) > 0.3
            old = samples_of(worker, requests, 0.7)
        assert largest_gap(worker, old, 0.7) < 1e-3
    finally:
        worker.close()


@pytest.fixture(scope="module")
def killed(prefect, plain_flows, tmp_path_factory):
    """A workspace whose `rlvr train` was killed in mid-run, and the processes that outlived it."""
    model, folder = (tmp_path_factory.mktemp(name) for name in ("model", "workspace"))
    changes = {"rollout.engine": "auto", "update.learning_rate": 1e-3, "evaluate.every": 3}
    tiny_workspace(folder, save_tiny_model(model, **SHAPE), ENDLESS | changes)
    prepare(folder)
    with started(folder, ["rlvr", "train"], folder / "log") as driver:
        wait_for(lambda: any(folder.glob(".rlvr/runs/*/rollouts/0004.parquet")), driver)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        return folder, survivors(family)


def test_killing_the_driver_leaves_no_engine_process(killed):
    assert killed[1] == []


def test_three_iterations_on_vllm_publish_a_policy_that_vllm_loads(killed):
    workspace, _ = killed
    configure(workspace, {"train.iterations": 3})
    train(workspace)
    files = sorted((workspace / "artifacts/rollouts").iterdir())
    assert [read_rollouts(file)[1]["engine"] for file in files] == ["vllm"] * 3
    curves = list(csv.DictReader((workspace / "artifacts/curves.csv").read_text().splitlines()))
    assert sum(float(row["steps"]) for row in curves[:2]) > 0
    assert max(float(row["mismatch"]) for row in curves) < 1e-3
    assert (
        read_evaluation(workspace / "artifacts/evaluation/during/0003").sets["holdout"].problems
        == 4
    )
    params = settings({"rollout.engine": "vllm", "model.precision": "fp32"})
    with closing(Worker(params, workspace / "artifacts/policy")) as worker:
        requests = [Request([2, 6, 3, 7], seed) for seed in range(4)]
        assert largest_gap(worker, samples_of(worker, requests, 1.0), 1.0) < 1e-3
