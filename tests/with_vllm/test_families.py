"""Families that differ in kind, on the real vLLM. benchmarks/families.py runs all of them."""

import pytest

from support.families import save_family
from support.on_vllm import ROUNDING, served_gap, train_family

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize(
    ("family", "precision", "rank"),
    [
        pytest.param("gpt-oss", "bf16", 0, id="quantized experts that a reload skips"),
        pytest.param("SmolLM3", "fp32", 0, id="vLLM's Transformers backend"),
        pytest.param("Qwen3.5", "bf16", 0, id="multimodal and recurrent"),
        pytest.param("Gemma 3", "bf16", 4, id="LoRA on a model that keeps its towers"),
    ],
)
def test_a_family_trains_with_kl_and_its_policy_is_served(tmp_path, family, precision, rank):
    changes = {"rollout.engine": "vllm", "model.precision": precision, "model.lora.rank": rank}
    trained = train_family(save_family(tmp_path / "base", family), tmp_path / "policy", changes)
    assert trained.follows(precision) and not trained.warnings, trained
    assert served_gap(tmp_path / "policy", precision) < ROUNDING[precision]


def test_an_adapter_that_vllm_cannot_take_is_merged_with_a_warning(tmp_path):
    changes = {"rollout.engine": "vllm", "model.precision": "bf16", "model.lora.rank": 4}
    trained = train_family(save_family(tmp_path / "base", "gpt-oss"), tmp_path / "policy", changes)
    assert trained.follows("bf16") and "samples from merged weights" in trained.warnings
