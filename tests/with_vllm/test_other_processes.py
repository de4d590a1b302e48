"""The real vLLM, in Ray's workers and under the command."""

from contextlib import closing
from pathlib import Path

import psutil
import pytest
from transformers import AutoModelForCausalLM

from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.worker.start import start_worker
from support.batches import learn
from support.episodes import largest_gap as episodes_gap
from support.episodes import save_chat_model, talk_with
from support.first_run import ENDLESS
from support.flows import prepare
from support.lag import LAGGED, assert_sampled_two_back
from support.on_vllm import LORA, SHAPE, VLLM, largest_gap, samples_of
from support.processes import started, survivors, wait_for
from support.reference import settings
from support.tiny import save_tiny_model
from support.workspaces import tiny_workspace, train_here

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize("split", [1, 2], ids=["an engine each", "one engine over both"])
def test_two_workers_feed_vllm_from_their_shards(tmp_path, split):
    cluster = {"cluster.workers": 2, "compute.vllm_tensor_parallel": split}
    params = settings(LORA | cluster | {"compute.device": "cpu"})
    base = save_chat_model(tmp_path / "base", "qwen3", **SHAPE)
    with closing(start_worker(params, base)) as workers:
        assert workers.start_engine() is None
        if split > 1:  # even a kill then leaves nothing in the next engine's way
            assert not list(Path("/dev/shm").glob("*-cpushm_*"))
        old = samples_of(workers)
        assert len(old) == 8
        assert learn(workers, old, mismatch_weights=True)["mismatch"] < 1e-3
        new = samples_of(workers, 1) + samples_of(workers)
        episodes = talk_with(workers, tmp_path)
        workers.save_policy(tmp_path / "policy")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "policy")
    assert largest_gap(merged, old) > 0.3
    assert largest_gap(merged, new) < 1e-3
    assert episodes_gap(merged, episodes) < 1e-3
    assert len((tmp_path / "steps.log").read_text()) == sum(episodes["turns"]) > 24


@pytest.mark.parametrize("samplers", [0, 1], ids=["one device", "a sampler and a learner"])
def test_with_a_lag_vllm_samples_from_two_versions_back(plain_flows, tmp_path, samplers):
    model = save_tiny_model(tmp_path / "model", **SHAPE)
    changes = LAGGED | VLLM | {"cluster.samplers": samplers, "train.iterations": 4}
    workspace = train_here(tiny_workspace(tmp_path / "workspace", model, changes))
    assert read_header(workspace / "artifacts/rollouts/0004.parquet")["engine"] == "vllm"
    assert_sampled_two_back(workspace, 4, rounding=1e-3)


def test_killing_the_driver_leaves_no_engine_process(plain_flows, tmp_path):
    model = save_tiny_model(tmp_path / "model", **SHAPE)
    workspace = tiny_workspace(tmp_path / "workspace", model, ENDLESS | {"rollout.engine": "auto"})
    prepare(workspace)
    with started(workspace, ["rlvr", "train"], tmp_path / "log") as driver:
        wait_for(lambda: any(workspace.glob(".rlvr/runs/*/rollouts/0002.parquet")), driver)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        assert survivors(family) == []
    (second,) = workspace.glob(".rlvr/runs/*/rollouts/0002.parquet")
    assert read_header(second)["engine"] == "vllm"
