"""A tiny random model of each of today's families, laid out as its makers publish it."""

import copy
import re

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support.tiny import END, VOCABULARY, tiny_tokenizer

WEIGHTS = "model.safetensors"
TEXT = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,  # the least that vLLM's attention takes
    "max_position_embeddings": 512,
    "initializer_range": 0.05,
    "bos_token_id": None,
    "eos_token_id": END,
    "pad_token_id": None,
}
WINDOW = {"sliding_window": 64, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
PATCHES = TOWER | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 16,
    "long_factor": [4.0] * 16,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 1.0,
    "original_max_position_embeddings": 512,
    "llama_4_scaling_beta": 0.1,
}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}


def multimodal(text, vision, **others):
    return {"text_config": TEXT | text, "vision_config": vision, **others}


FAMILIES = {
    "Llama": ("llama", TEXT | {"tie_word_embeddings": True}),
    "Qwen3": ("qwen3", TEXT),
    "Qwen3.5": (
        "qwen3_5",
        multimodal(
            LINEAR_ATTENTION | {"tie_word_embeddings": True},
            {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
            | {"out_hidden_size": 128, "patch_size": 2, "num_position_embeddings": 4},
            tie_word_embeddings=True,
        ),
    ),
    "Qwen3-MoE": ("qwen3_moe", TEXT | EXPERTS | {"moe_intermediate_size": 64}),
    "Gemma 3": (
        "gemma3",
        multimodal(WINDOW | {"query_pre_attn_scalar": 32}, PATCHES, mm_tokens_per_image=4),
    ),
    "Gemma 4": (
        "gemma4",
        multimodal(
            WINDOW
            | {"global_head_dim": 64, "final_logit_softcapping": 30.0, "pad_token_id": 1}
            | {"vocab_size_per_layer_input": len(VOCABULARY), "hidden_size_per_layer_input": 32}
            | {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
            | {"layer_types": 2 * WINDOW["layer_types"]},
            TOWER | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8},
        ),
    ),
    "Mistral 3": (
        "mistral3",
        multimodal(
            {"model_type": "mistral", "sliding_window": None},
            PATCHES | {"model_type": "pixtral", "head_dim": 8},
            tie_word_embeddings=False,
        ),
    ),
    "Ministral 3": (
        "mistral3",
        multimodal(
            {"model_type": "ministral3", "intermediate_size": 128, "rope_parameters": YARN},
            PATCHES | {"model_type": "pixtral", "head_dim": 8},
            tie_word_embeddings=True,
        ),
    ),
    "Phi-3": (
        "phi3",
        TEXT | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 320},
    ),
    "SmolLM3": ("smollm3", TEXT | {"no_rope_layer_interval": 2}),
    "gpt-oss": ("gpt_oss", TEXT | WINDOW | EXPERTS | {"head_dim": 64}),
}


def in_mxfp4(weights):
    """Random experts, as blocks of 32 four-bit numbers that share an exponent."""
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        blocks = (experts, outputs, inputs // 32)
        weights[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(blocks, 127 - 6, dtype=torch.uint8)
    return {"quant_method": "mxfp4"}


def in_fp8(weights):
    for name in [name for name in weights if re.search(r"language_model.*_proj.weight", name)]:
        weights[name] = (64 * weights[name]).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.tensor(1 / 64)
    return {"quant_method": "fp8", "weight_block_size": None}


QUANTIZED = {"gpt-oss": in_mxfp4, "Ministral 3": in_fp8}


def save_family(folder, family, **changes):
    """In bf16, or quantized if its makers publish it so."""
    kind, sizes = FAMILIES[family]
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **copy.deepcopy(sizes | changes))
    auto = AutoModelForImageTextToText if "vision_config" in sizes else AutoModelForCausalLM
    model = auto.from_config(config).bfloat16()
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    if family in QUANTIZED:
        weights = {name: each.clone() for name, each in load_file(folder / WEIGHTS).items()}
        model.config.quantization_config = QUANTIZED[family](weights)
        model.config.save_pretrained(folder)
        save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})
    return folder
