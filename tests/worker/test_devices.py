"""Which device and engine a run takes, and what it does when a fast path fails."""

import pytest
import torch

from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import UserError
from rlvr.stages.policy import kernels
from rlvr.stages.rollout import engine
from rlvr.stages.rollout.checksums import checksums
from rlvr.stages.worker import local, memory
from rlvr.stages.worker.local import Worker
from rlvr.stages.worker.network import forwarded_variables, node_variables
from support.batches import learn
from support.fake_gpu import plant_driver
from support.fused import fused_on_a_cpu
from support.on_vllm import samples_of
from support.reference import settings, weights
from support.workspaces import contents, train_here


def test_a_gpu_that_torch_cannot_use_is_an_error(tiny_model_folder, tmp_path, monkeypatch):
    plant_driver(tmp_path, monkeypatch)
    monkeypatch.setattr(engine, "vllm_version", lambda: "vllm 0.32.0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(UserError, match=r"driver 535\.104\.05.*needs driver 580.*device: cpu"):
        Worker(settings(), tiny_model_folder)
    assert Worker(settings({"compute.device": "cpu"}), tiny_model_folder).engine_name == "torch"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Worker(settings(), tiny_model_folder).engine_name == "torch"


@pytest.mark.parametrize(("build", "device"), [("vllm 0.32.0", "cpu"), ("vllm 0.32.0+cpu", "cuda")])
def test_vllm_never_runs_beside_a_trainer_on_another_device(monkeypatch, build, device):
    monkeypatch.setattr(engine, "vllm_version", lambda: build)
    assert engine.engine_for("auto", device) == "torch"
    assert engine.engine_for("auto", {"cpu": "cuda", "cuda": "cpu"}[device]) == "vllm"
    with pytest.raises(UserError, match=f"not built for the trainer's device, which is {device}"):
        engine.engine_for("vllm", device)


def test_a_split_has_to_divide_the_workers():
    with pytest.raises(UserError, match="must be a multiple"):
        settings({"cluster.workers": 6, "compute.vllm_tensor_parallel": 4})


def test_workers_get_the_commands_network_variables_and_their_nodes_interface(monkeypatch):
    for name in ("NCCL_IB_HCA", "GLOO_SOCKET_IFNAME", "VLLM_HOST_IP", "HF_TOKEN"):
        monkeypatch.setenv(name, "set")
    assert {name for name, value in forwarded_variables().items() if value == "set"} == {
        "NCCL_IB_HCA",
        "GLOO_SOCKET_IFNAME",
    }
    found = node_variables("127.0.0.1")
    assert (found["GLOO_SOCKET_IFNAME"], found["NCCL_SOCKET_IFNAME"]) == ("lo", "=lo")


def test_a_checksum_sees_one_step_of_one_weight_in_bf16_and_not_the_layout():
    weight = torch.randn(300, 200).bfloat16()
    stepped = weight.clone()
    stepped.view(torch.int16)[7, 7] += 1
    padded = torch.cat([weight.T.float(), torch.zeros(5, 300)])
    sums = checksums({"a": weight, "b": padded, "c": stepped}.items(), torch.bfloat16)
    assert sums["a"] == sums["b"] != sums["c"]


def test_a_parked_optimizer_takes_the_same_steps(tiny_model_folder, monkeypatch):
    changes = {"compute.offload": True, "rollout.engine": "torch", "update.learning_rate": 1e-3}
    found = []
    for usable in (1, 0):
        monkeypatch.setattr(memory, "USABLE", usable)
        worker = Worker(settings(changes), tiny_model_folder)
        for _ in range(2):
            learn(worker, samples_of(worker, 2))
        assert worker._trainer._parks == (not usable)
        found.append(weights(worker.policy.model))
    assert torch.equal(*found)


@pytest.mark.slow
@pytest.mark.usefixtures("plain_flows")
class TestInARun:
    def test_torch_stands_in_for_a_failing_vllm_only_under_auto(
        self, new_workspace, monkeypatch, capsys
    ):
        def broken(_):
            raise AssertionError("no kernel image is available")

        monkeypatch.setattr(engine, "vllm_version", lambda: "vllm 0.32.0+cpu")
        monkeypatch.setattr(Worker, "_vllm_engine", broken)
        workspace = train_here(new_workspace({"rollout.engine": "auto"}))
        assert "no kernel image is available" in capsys.readouterr().out
        assert read_header(workspace / "artifacts/rollouts/0003.parquet")["engine"] == "torch"
        with pytest.raises(UserError, match=r"vLLM cannot sample.*no kernel image.*engine: torch"):
            train_here(new_workspace({"rollout.engine": "vllm"}))

    def test_a_compiled_update_that_fails_between_two_steps_is_made_again_plainly(
        self, new_workspace, monkeypatch, capsys
    ):
        changes = {"update.epochs": 2}
        plain, steps = train_here(new_workspace(changes)), []
        step, mask = torch.optim.AdamW.step, kernels.block_mask

        def failing(*given):
            if len(steps) == 3:
                raise RuntimeError("out of resource: shared memory")
            return mask(*given)

        monkeypatch.setattr(torch.optim.AdamW, "step", lambda *given: steps.append(step(*given)))
        monkeypatch.setattr(kernels, "block_mask", failing)
        monkeypatch.setattr(local, "suits_compiling", lambda *_: True)
        with fused_on_a_cpu():
            fused = train_here(new_workspace(changes))
        assert capsys.readouterr().out.count("is slower (RuntimeError: out of resource") == 1
        assert contents(fused / "artifacts/policy") == contents(plain / "artifacts/policy")
