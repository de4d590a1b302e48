"""That vLLM holds the trainer's weights, in bf16, where log-probs cannot tell."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlvr.stages.doctor.checks import attempt
from rlvr.stages.errors import VllmError
from rlvr.stages.policy.devices import HOST
from rlvr.stages.policy.loading import load_policy
from rlvr.stages.policy.lora import adapter_weights, merged_weights
from rlvr.stages.rollout import hand_over
from rlvr.stages.rollout.checksums import checksum
from rlvr.stages.rollout.engine import Request
from rlvr.stages.rollout.vllm_engine import VllmEngine
from rlvr.stages.rollout.vllm_start import VllmSetup, config_folder
from rlvr.stages.rollout.vllm_tensors import VllmTensors
from rlvr.stages.worker.local import Worker
from support.batches import learn, sample_of
from support.families import save_family
from support.on_vllm import samples_of
from support.reference import plain_logprobs, settings

pytestmark = pytest.mark.vllm
BF16 = {"rollout.engine": "vllm", "model.precision": "bf16", "update.learning_rate": 1e-6}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("base"), "Llama")


def without(ending):
    real = hand_over.as_in_a_checkpoint
    return lambda *given: (each for each in real(*given) if not each[0].endswith(ending))


@pytest.mark.parametrize(
    ("lost", "named"),
    [("1.mlp.down_proj.weight", "down_proj"), ("1.self_attn.v_proj.weight", "qkv")],
)
def test_a_tensor_or_a_part_that_a_reload_skips_is_named_at_the_start(
    base, monkeypatch, lost, named
):
    monkeypatch.setattr(hand_over, "as_in_a_checkpoint", without(lost))
    with pytest.raises(VllmError, match=rf"a reload does not replace model\.layers\.1\.\S*{named}"):
        Worker(settings(BF16), base).start_engine()


def test_an_engine_that_is_not_the_trainers_version_is_found(base, monkeypatch, subtests):
    with closing(Worker(settings(BF16 | {"update.learning_rate": 1e-4}), base)) as worker:
        first, engine = samples_of(worker), worker._engine
        with subtests.test("it was not told of an update"), monkeypatch.context() as patch:
            patch.setattr(VllmEngine, "release", lambda _: None)
            learn(worker, first)
            assert worker._trainer.check_sampler(first)["mismatch"] < 0.1  # log-probs pass
            with pytest.raises(VllmError, match="holds another version of model"):
                samples_of(worker)
        with subtests.test("a reload gives it older weights"), monkeypatch.context() as patch:
            older, replace = Worker(settings(BF16), base).policy.model, VllmTensors.replace
            patch.setattr(
                VllmTensors, "replace", lambda own, _: replace(own, merged_weights(older))
            )
            engine.release()
            with pytest.raises(VllmError, match="holds another version of model"):
                samples_of(worker)
        with subtests.test("one of its weights moves by one step"):
            engine.release()
            samples_of(worker)
            (norm,) = engine._llm.apply_model(lambda model: model.model.norm.weight)
            norm.data.view(torch.int16)[0] += 1
            with pytest.raises(VllmError, match=r"model\.norm\.weight changed inside the engine"):
                samples_of(worker)


@torch.no_grad()
def test_a_young_adapter_arrives_whole_and_moves_the_sampler_as_it_moves_the_trainer(tmp_path):
    """Its effect is below bf16's noise, so the share that is kept is found by regression.

    The prompts together are also longer than one of vLLM's batches.
    """
    base = save_family(tmp_path, "Llama", vocab_size=256)
    prompts = np.random.default_rng(0).integers(2, 256, (512, 40)).tolist()
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    with closing(Worker(settings(BF16 | {"model.lora.rank": 16}), base)) as worker:
        worker._ready_to_train()
        model, stream = worker.policy.model, torch.Generator().manual_seed(0)
        factors = [weight for name, weight in adapter_weights(model).items() if "lora_B" in name]
        for weight in factors:
            weight.normal_(std=1e-4, generator=stream)
        drawn = zip(prompts, worker.sample(requests, 16, 1.0), strict=True)
        samples = [sample_of(0, prompt, c.token_ids, c.logprobs, 1) for prompt, c in drawn]
        held = worker._engine._weights._tensors.checksums().values()
        assert all(int(checksum(2 * weight, torch.bfloat16)) in held for weight in factors)

    unadapted = torch.cat(plain_logprobs(load_policy(base, HOST, torch.float32).model, samples))
    with worker.policy.autocast():
        of_trainer = torch.cat(plain_logprobs(model, samples)) - unadapted
    effect = torch.cat(plain_logprobs(model.float(), samples)) - unadapted
    of_sampler = torch.tensor(np.concatenate([s.sampler_logprobs for s in samples])) - unadapted
    kept = [float(each @ effect / (effect @ effect)) for each in (of_sampler, of_trainer)]
    assert kept[0] > 0.25 and kept[0] == pytest.approx(kept[1], abs=0.2)


def test_on_a_gpu_vllm_can_sleep_although_the_trainer_is_offloaded(base, monkeypatch):
    def failing(**given):
        asked.update(given)
        raise RuntimeError("graph capture failed")

    asked, freed, policy = {}, [], load_policy(base, HOST, torch.bfloat16)
    policy.device = torch.device("cuda")
    allocator = SimpleNamespace(instance=SimpleNamespace(sleep=lambda **named: freed.append(named)))
    monkeypatch.setattr("vllm.LLM", failing)
    monkeypatch.setattr("vllm.device_allocator.cumem.CuMemAllocator", allocator)
    with pytest.raises(RuntimeError, match="graph capture"):
        VllmEngine(policy, frozenset(), VllmSetup(64, memory=0.25))
    assert (asked["enable_sleep_mode"], asked["gpu_memory_utilization"]) == (True, 0.25)
    assert "enforce_eager" not in asked and freed == [{"offload_tags": ()}]


def test_the_base_model_and_its_policy_share_vllms_compile_cache(base, tmp_path):
    worker = Worker(settings(BF16), base)
    worker.save_policy(tmp_path)
    trained = Worker(settings(BF16), tmp_path)
    assert config_folder(trained.policy.model) == config_folder(worker.policy.model)


def test_the_doctor_passes_vllm_and_names_a_reload_that_does_nothing(monkeypatch):
    assert [attempt(name)[0] for name in ("vllm-reload", "vllm-adapter")] == ["ok", "ok"]
    assert attempt("vllm-sleep") == ("not tried", "vLLM sleeps only on a GPU")
    monkeypatch.setattr("vllm.v1.worker.gpu_worker.Worker.reload_weights", lambda *_, **__: None)
    verdict, words = attempt("vllm-reload")
    assert verdict == "FAILED" and "a reload does not replace" in words
