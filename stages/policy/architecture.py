"""What a checkpoint's configuration says, and the language model inside a multimodal one.

Nothing here knows a family by name: transformers' own tables and the configuration decide.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.quantizers.auto import AutoQuantizationConfig

from rlvr.stages.errors import UserError, first_line


@contextmanager
def reading_model(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, AttributeError, ImportError, SafetensorError) as error:
        cause = first_line(error)
        raise UserError(f"{folder} does not load as a causal language model: {cause}") from error


def read_config(folder: Path) -> Any:
    """Of a quantized checkpoint, it asks for plain weights, since only those can be trained."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if quantization := getattr(config, "quantization_config", None):
        quantization["dequantize"] = True
        if not getattr(AutoQuantizationConfig.from_dict(quantization), "dequantize", False):
            raise UserError(
                f"{folder} is quantized with {quantization.get('quant_method')}, which "
                "transformers cannot undo while loading. Take the model's unquantized release."
            )
    return config


def auto_class(config: Any) -> Any:
    wrapped = config.get_text_config() is not config and not config.is_encoder_decoder
    only_wrapped = wrapped and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if only_wrapped else AutoModelForCausalLM


def skeleton(config: Any) -> Any:
    """The model that is trained, on the meta device."""
    with torch.device("meta"):
        return as_trained(auto_class(config).from_config(copy.deepcopy(config)))


def as_trained(model: Any) -> Any:
    """What `AutoModelForCausalLM` loads, so that it also loads the published policy."""
    return model if auto_class(model.config) is AutoModelForCausalLM else text_model(model)


def text_model(model: Any) -> Any:
    """A causal language model that shares a multimodal one's decoder and head."""
    if model.config.get_text_config() is model.config:
        return model
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    with torch.device("meta"):
        text = AutoModelForCausalLM.from_config(copy.deepcopy(decoder.config))
    if not isinstance(decoder, type(text.base_model)):
        raise ValueError(f"its language model, {type(decoder).__name__}, does not run by itself.")
    setattr(text, text.base_model_prefix, decoder)
    text.set_output_embeddings(head)
    text.config, text.generation_config = decoder.config, model.generation_config
    text.config.tie_word_embeddings = head.weight is decoder.get_input_embeddings().weight
    return text.eval()


def context_length(config: Any) -> int | None:
    """For long RoPE, its switch. Past that, no two engines give a token the same probability.

    transformers switches by the longest sequence of a batch, and vLLM by its own length limit.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)
