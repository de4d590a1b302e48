"""Today's families on the torch engine, and those that are refused. tests/with_vllm has vLLM."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from rlvr.stages.errors import UserError
from rlvr.stages.policy import saving
from rlvr.stages.policy.loading import load_policy
from rlvr.stages.policy.onednn import onednn_is_faster, use_onednn
from rlvr.stages.rollout.engine import Request
from rlvr.stages.worker.local import Worker
from rlvr.stages.worker.start import start_sampler, start_worker
from support.batches import learn, sample_of
from support.families import FAMILIES, save_family
from support.on_vllm import largest_gap, samples_of, train_family
from support.reference import settings, weights
from support.tiny import SIZES, save_tiny_model, tiny_tokenizer

TORCH = {"rollout.engine": "torch", "compute.device": "cpu"}
CPU = torch.device("cpu")


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 4], ids=["whole", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_kl_and_publishes_what_it_samples_from(tmp_path, family, rank):
    base = save_family(tmp_path / "base", family)
    trained = train_family(base, tmp_path / "policy", TORCH | {"model.lora.rank": rank})
    assert trained.follows("fp32"), trained
    has_experts = "num_local_experts" in FAMILIES[family][1]
    assert ("does not adapt this model's experts" in trained.warnings) == (has_experts and rank > 0)
    assert "quantization_config" not in (tmp_path / "policy/config.json").read_text()


@pytest.mark.parametrize("family", ["Mistral 3", "Qwen3.5"])
def test_a_multimodal_checkpoint_computes_text_as_it_did_with_its_towers(tmp_path, family):
    base, tokens = save_family(tmp_path, family), torch.tensor([[2, 3, 4, 5]])
    whole = AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    if onednn_is_faster():  # as the policy does then; MKL rounds otherwise
        use_onednn(whole)
    text = load_policy(base, CPU, torch.float32).model
    assert torch.equal(text(input_ids=tokens).logits, whole(input_ids=tokens).logits)
    assert text.num_parameters() < whole.num_parameters()


def test_towers_that_transformers_keeps_are_published_unchanged_with_their_processor(tmp_path):
    base = save_family(tmp_path / "base", "Gemma 3")
    (base / "preprocessor_config.json").write_text('{"size": 8}')
    worker = Worker(
        settings(TORCH | {"update.weight_decay": 0.1, "update.learning_rate": 1e-2}), base
    )
    learn(worker, samples_of(worker, 2))
    worker.save_policy(tmp_path / "policy")
    before, after = (load_file(each / "model.safetensors") for each in (base, tmp_path / "policy"))
    changed = {name for name in before if not torch.equal(before[name].float(), after[name])}
    assert changed == {name for name in before if "language_model" in name} != before.keys()
    assert (tmp_path / "policy/preprocessor_config.json").read_text() == '{"size": 8}'


def test_lora_on_a_mixture_of_experts_says_that_they_are_not_adapted(tmp_path):
    worker = Worker(settings(TORCH | {"model.lora.rank": 2}), save_family(tmp_path, "Qwen3-MoE"))
    learn(worker, samples_of(worker, 2))
    assert "does not adapt this model's experts (66% of" in worker.take_update_advice()


def test_long_rope_gives_equal_logprobs_up_to_its_switch_and_is_refused_past_it(tmp_path):
    worker = Worker(settings(TORCH), save_family(tmp_path, "Phi-3"))
    requests = [Request([2, 3] * 4, 0), Request([2, 3] * 156, 1)]
    drawn = zip(requests, worker.sample(requests, 8, 1.0), strict=True)
    samples = [sample_of(0, r.prompt_ids, each.token_ids, each.logprobs, 1) for r, each in drawn]
    assert all(largest_gap(worker.policy.model, [each]) < 1e-4 for each in samples)
    assert learn(worker, samples)["mismatch"] < 1e-5
    with pytest.raises(UserError, match=r"context of 320 \(with long RoPE"):
        worker.sample(requests, 9, 1.0)


def test_a_large_policy_is_written_in_parts_that_load_as_one(tmp_path, monkeypatch):
    worker = Worker(settings(TORCH), save_family(tmp_path / "base", "Qwen3-MoE"))
    monkeypatch.setattr(saving, "FILE_BYTES", 300_000)
    worker.save_policy(tmp_path / "policy")
    sizes = [file.stat().st_size for file in (tmp_path / "policy").glob("*.safetensors")]
    assert len(sizes) > 3 and max(sizes) < 310_000
    found = AutoModelForCausalLM.from_pretrained(tmp_path / "policy")
    assert torch.equal(weights(found), weights(worker.policy.model))


def test_a_quantization_that_cannot_be_undone_is_refused(tmp_path):
    base = edit_config(save_tiny_model(tmp_path), quantization_config={"quant_method": "awq"})
    with pytest.raises(UserError, match=r"quantized with awq.*unquantized release"):
        Worker(settings(TORCH), base)


def test_a_configuration_without_the_usual_sizes_is_refused(tmp_path):
    AutoConfig.for_model("blt").save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"does not load as a causal.*num_hidden_layers"):
        Worker(settings(TORCH), tmp_path)


def test_a_model_that_is_not_causal_is_refused(tmp_path):
    config = AutoConfig.for_model("bert", vocab_size=8, initializer_range=0.5, **SIZES)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="BertLMHeadModel is not supported: it is not causal"):
        Worker(settings(TORCH), tmp_path)


def test_a_model_whose_forward_pass_fails_is_refused_with_the_cause(tmp_path):
    base = save_tiny_model(tmp_path, num_key_value_heads=3)
    with pytest.raises(UserError, match="LlamaForCausalLM is not supported: RuntimeError"):
        Worker(settings(TORCH), base)


def test_a_model_whose_cache_is_wrong_is_refused_before_it_samples(tmp_path, monkeypatch):
    from rlvr.stages.rollout.decoders import PlainDecoder

    def forgetful(decoder, parents, tokens):
        decoder._state = {}
        return decoder._forward([[token] for token in tokens])

    monkeypatch.setattr(PlainDecoder, "advance", forgetful)
    base = save_tiny_model(tmp_path, "convolution")
    with pytest.raises(UserError, match=r"The torch engine cannot sample.*log-probs differ"):
        start_sampler(settings(TORCH), lambda params: start_worker(params, base), print)
