"""The list of checks, and one line for each."""

import importlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence

from rlvr.stages.doctor.findings import NotTried
from rlvr.stages.errors import UserError, cause_of, is_out_of_memory
from rlvr.stages.printable import printable

TORCH = "Reinstall torch and transformers at the versions in constraints.txt."
NO_VLLM = "Reinstall vLLM for this torch, or set rollout.engine: torch."
CHECKS = {  # its module, and the remedy for a fault that it does not explain itself
    "driver": ("machine", TORCH),
    "compiler": ("machine", TORCH),
    "memory": ("machine", TORCH),
    "gradient-fp32": ("trainer", TORCH),
    "gradient-bf16": ("trainer", "Set model.precision: fp32."),
    "fused-update": ("trainer", "Set compute.torch_compile: false."),
    "torch-engine": ("trainer", TORCH),
    "collectives": ("collectives", "Check GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME and /dev/shm."),
    "sandbox": ("machine", "Choose another verify.sandbox.launcher (docs/code.md)."),
    "speed": ("speed", "Look at nvidia-smi for other work on the GPU, or for a low clock."),
    "vllm-reload": ("engine", NO_VLLM),
    "vllm-adapter": ("engine", NO_VLLM),
    "vllm-sleep": ("engine", NO_VLLM),
}
PATIENCE_SECONDS = 900
ALONE = f"import sys, {__name__} as checks; checks.answer(sys.argv[1])"


def examine(names: Sequence[str], say: Callable[[str], None]) -> None:
    """Run these checks, or all. Raises at the end if any has failed."""
    if unknown := [name for name in names if name not in CHECKS]:
        raise UserError(f"There is no check {unknown[0]}. There are {', '.join(CHECKS)}.")
    failed = []
    for name in (name for name in CHECKS if name in names or not names):
        verdict, words = attempt_alone(name)
        say(printable(f"{name:14} {verdict:10} {words}"))
        failed += [name] if verdict == "FAILED" else []
    if failed:
        raise UserError(f"This machine fails: {', '.join(failed)}.")


def attempt_alone(name: str) -> tuple[str, str]:
    """In a process of its own, so that a crash, a hang or a broken CUDA context is one finding."""
    command, remedy = [sys.executable, "-P", "-c", ALONE, name], CHECKS[name][1]
    chatter = None if os.environ.get("RLVR_TRACEBACK") else subprocess.DEVNULL
    try:
        ended = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=chatter, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "FAILED", f"It did not end in {PATIENCE_SECONDS // 60} minutes. {remedy}"
    if not ended.stdout:
        return "FAILED", f"Its process died with status {ended.returncode}. {remedy}"
    verdict, words = json.loads(ended.stdout)
    return verdict, words


def answer(name: str) -> None:
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # libraries print there
        json.dump(attempt(name), reply)


def attempt(name: str) -> tuple[str, str]:
    module, remedy = CHECKS[name]
    try:
        check = getattr(importlib.import_module(f"{__package__}.{module}"), name.replace("-", "_"))
        return "ok", check()
    except NotTried as reason:
        return "not tried", str(reason)
    except Exception as error:  # finding what breaks is the purpose
        traceback.print_exc()
        if isinstance(error, UserError):
            return "FAILED", " ".join(str(error).split())
        remedy = "Free the device's memory." if is_out_of_memory(error) else remedy
        return "FAILED", f"{cause_of(error).removesuffix('.')}. {remedy}"
