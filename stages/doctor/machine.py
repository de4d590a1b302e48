"""The driver, the compiler, memory and the sandbox."""

import os
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from rlvr.stages.doctor.findings import Fault, NotTried
from rlvr.stages.errors import UserError
from rlvr.stages.policy.devices import capacity, choose_device
from rlvr.stages.policy.nvidia import compiler_fault, driver_version

FREE_SHARE = 0.9
"""Of a GPU. Budgets are calculated from its whole memory."""
LEAST_HOST_BYTES = 4 * 10**9
"""The default run peaks near this."""


def usable_device() -> torch.device:
    try:
        return choose_device("auto")
    except UserError:
        raise NotTried("torch cannot use the GPU; see the check `driver`") from None


def driver() -> str:
    if choose_device("auto").type != "cuda":
        raise NotTried(f"there is no NVIDIA GPU, so torch {torch.__version__} uses the CPU")
    if torch.ones(2, device="cuda").sum().item() != 2:
        raise Fault("The GPU adds wrongly. Have it examined.")
    cards = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    return f"{cards}, driver {driver_version()}, torch {torch.__version__}"


def compiler() -> str:
    if not (fault := compiler_fault()):
        return "it builds a Python extension, as Triton must"
    if driver_version() or "CC" in os.environ:
        raise Fault(fault)
    raise NotTried("only a GPU needs one, and none is set up")


def memory() -> str:
    device = usable_device()
    total = capacity(device)
    host = min(psutil.virtual_memory().available, capacity(torch.device("cpu")))
    if host < LEAST_HOST_BYTES:
        raise Fault(
            f"Only {host / 1e9:.1f} GB of host memory is free, and the smallest run takes "
            f"{LEAST_HOST_BYTES / 1e9:.0f}. End other programs, or raise the job's limit."
        )
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else host
    words = f"{free / 1e9:.0f} of {total / 1e9:.0f} GB free"
    if device.type == "cuda" and free < FREE_SHARE * total:
        raise Fault(f"The GPU has only {words}. End the other process that nvidia-smi lists.")
    return f"{words}; that holds the state of {free / 16e9:.1f}B parameters, trained whole"


def sandbox() -> str:
    """With the launcher of the workspace in this folder, if there is one."""
    if absent := [name for name in ("pydantic", "pyarrow", "landlockpy") if not find_spec(name)]:
        raise NotTried(f"{absent[0]} is not installed")
    from rlvr.stages.params.load import load_params
    from rlvr.stages.params.settings import Params
    from rlvr.stages.verify.code.grader import CodeGrader
    from rlvr.stages.verify.code.launchers import choose_launcher

    file = Path("params.yaml")
    settings = (load_params(file) if file.exists() else Params()).verify.sandbox
    if (launcher := choose_launcher(settings.launcher)) == "unconfined":
        raise NotTried("verify.sandbox.launcher is unconfined")
    with CodeGrader(settings, workers=1):  # which tests each sandbox that it starts
        return f"{launcher} runs a program, and keeps it from files, network and processes"
