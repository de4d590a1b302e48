"""Loading a policy on a device."""

from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from rlvr.stages.errors import UserError
from rlvr.stages.policy.architecture import as_trained, auto_class, read_config, reading_model
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.onednn import onednn_is_faster, use_onednn


def load_policy(folder: Path, device: torch.device, dtype: torch.dtype) -> Policy:
    model = read_model(folder, device, dtype)
    for weight in model.parameters():
        # Weights mapped from a file are aligned as the file happens to be, and BLAS rounds
        # differently by alignment. A copy makes a resumed run compute what an unbroken one does.
        weight.data = weight.data.to(device, torch.float32, copy=True)
    return Policy(model.to(device), dtype)


def read_model(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    """In host memory, for arithmetic in `dtype` on `device`."""
    logging.disable_progress_bar()
    with reading_model(folder):
        config = read_config(folder)
        is_quantized = hasattr(config, "quantization_config")
        loaded, report = auto_class(config).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
        )
        model = as_trained(loaded)
    if absent := sorted(report["missing_keys"]):
        raise UserError(f"{folder} lacks {len(absent)} of its weights, such as {absent[0]}.")
    if is_quantized or type(model.config) is not type(config):
        model._weight_conversions = None  # or it would be saved as the model that it came from
    if device.type == "cpu" and dtype == torch.float32 and onednn_is_faster():
        use_onednn(model)
    return model
