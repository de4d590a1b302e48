"""The device and the precision that the settings mean on this machine."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from rlvr.stages.errors import UserError
from rlvr.stages.policy.nvidia import driver_version, why_torch_sees_no_gpu

HOST = torch.device("cpu")
MICRO_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
SAMPLING_TOKENS = 32768
"""The least that the torch engine's cache holds."""


def choose_device(setting: str) -> torch.device:
    if setting != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if setting != "cpu" and (driver := driver_version()):
        raise UserError(
            f"nvidia-smi shows a GPU with driver {driver}, but torch sees none: "
            f"{why_torch_sees_no_gpu(driver, torch.version.cuda)}. To train on the CPU, set "
            "compute.device: cpu."
        )
    if setting == "cuda":
        raise UserError("compute.device is cuda, but torch finds no CUDA device. Set it to auto.")
    return torch.device("cpu")


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if fast else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def capacity(device: torch.device) -> int:
    """Its memory in bytes."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no container, or one with no limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
