"""What NVIDIA's driver says of this machine, and what Triton needs. This imports no torch."""

import os
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvr.stages.errors import first_line

OLDEST_DRIVER = {"12": 525, "13": 580}
"""By the major version of CUDA that torch was built for."""


def driver_version() -> str | None:
    """None unless nvidia-smi lists a GPU that this process is meant to use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
        return next(iter(listed.stdout.split()), None)
    return None


def why_torch_sees_no_gpu(driver: str, cuda: str | None) -> str:
    """`cuda` is the version that torch was built for."""
    if not cuda:
        return "this torch is built without CUDA. Install its CUDA build"
    oldest, major = OLDEST_DRIVER.get(cuda.partition(".")[0], 0), driver.partition(".")[0]
    if major.isdigit() and int(major) < oldest:
        return (
            f"this torch is built for CUDA {cuda}, which needs driver {oldest} or newer. Upgrade "
            "the driver, or install builds of torch and vLLM for an older CUDA"
        )
    return "CUDA does not start. Check CUDA_VISIBLE_DEVICES, and the container's access to GPUs"


def compiler_fault() -> str | None:
    """Triton builds a Python extension before its first kernel, for vLLM and for torch.compile."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang") or "gcc"
    remedy = "Install gcc and Python's headers (python3-dev), or name a C compiler in CC."
    with TemporaryDirectory() as folder:
        Path(folder, "trial.c").write_text("#include <Python.h>\n")
        command = [compiler, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "trial.c"]
        try:
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        except OSError as error:
            return f"Triton needs a C compiler, and {compiler} does not run: {error}. {remedy}"
    if result.returncode:
        return f"{compiler} cannot build for Python: {first_line(result.stderr)}. {remedy}"
    return None
