"""Starting vLLM in this process, on a model's configuration alone: the trainer supplies weights.

In one process there is no engine to outlive a killed driver, and no weight is serialised.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from transformers import AutoConfig, PreTrainedModel

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.saving import plain_config

ONE_HOST = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
DEFAULTS = {
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_NO_USAGE_STATS": "1",
    # Ray shows each worker only its own GPU, and all-reduces other than NCCL's map their peers'.
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
}
SMALLEST_CPU_BLOCK = 32
"""The default there is 128, and on a GPU 16."""
NCCL_ONLY = {
    "disable_custom_all_reduce": True,
    "compilation_config": {"pass_config": {"fuse_allreduce_rms": False}},
}


@dataclass(frozen=True)
class VllmSetup:
    longest: int
    """A prompt with its response, in tokens."""
    memory: float = 0.4
    """The share of a GPU to use while awake."""
    lora_rank: int = 0
    in_group: bool = False
    """The engines start together, in the process group that their trainers have made."""
    tensor_parallel: int = 1
    """So many neighbours in that group make one engine, and get the same requests."""
    plays: bool = False
    """It samples episodes, whose every turn computes the last part of a cache block again."""


def set_variables(setup: VllmSetup) -> None:
    """Before vLLM is imported."""
    defaults = DEFAULTS if setup.in_group else DEFAULTS | ONE_HOST
    os.environ.update(defaults | os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"})


def config_folder(model: Any) -> Path:
    """vLLM's compile cache goes by this path, so all stages and all policies share an entry."""
    from vllm import envs

    text = plain_config(model).to_json_string()
    folder = Path(envs.VLLM_CACHE_ROOT, "rlvr", digest(json.loads(text)))
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as own:  # other workers write the same at the same time
        Path(own, "config.json").write_text(text)
        Path(own, "config.json").replace(folder / "config.json")
    return folder


def as_vllm_sees(model: Any) -> Any:
    from vllm.config import ModelConfig

    return ModelConfig(str(config_folder(model)), skip_tokenizer_init=True)


def start_vllm(model: Any, policy: Policy, setup: VllmSetup, **others: Any) -> Any:
    """On the policy's device. With compute.offload, its `model` is on the host meanwhile."""
    from vllm import LLM

    caches = True
    if policy.device.type == "cuda":
        torch.cuda.empty_cache()
        others |= {"enable_sleep_mode": True, "gpu_memory_utilization": setup.memory}
        others |= NCCL_ONLY if setup.tensor_parallel > 1 else {}
    else:
        # On a CPU, a seeded request fails if its prompt is cut in chunks. Only with such chunks
        # can a recurrent layer's state be cached.
        seen = as_vllm_sees(model)
        caches = not (seen.is_hybrid or seen.is_attention_free)
        others |= {"enforce_eager": True, "enable_chunked_prefill": False}
        others |= {"block_size": SMALLEST_CPU_BLOCK} if setup.plays and caches else {}
    with _explaining_memory(), _freeing_the_gpu_on_failure(), _unlinking_segments(setup):
        return LLM(
            model=str(config_folder(model)),
            load_format="dummy",
            dtype=str(policy.dtype).removeprefix("torch."),
            max_model_len=setup.longest,
            skip_tokenizer_init=True,
            generation_config="vllm",  # not the model's own top-k or repetition penalty
            logprobs_mode="processed_logprobs",  # after temperature, as the trainer's are
            enable_prefix_caching=caches,
            distributed_executor_backend="external_launcher" if setup.in_group else "uni",
            tensor_parallel_size=setup.tensor_parallel,
            use_tqdm_on_load=False,
            **others,
        )


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "memory" not in str(error):
            raise
        raise UserError(
            f"vLLM lacks memory to start: {error} Here compute.vllm_memory sets its share of the "
            "GPU, compute.offload frees the rest, and max_tokens bounds its sequences."
        ) from error


@contextmanager
def _freeing_the_gpu_on_failure() -> Iterator[None]:
    """There is then no engine to shut down, and vLLM's allocator would keep what it has taken."""
    try:
        yield
    except Exception:
        module = sys.modules.get("vllm.device_allocator.cumem")
        if allocator := module and module.CuMemAllocator.instance:
            allocator.sleep(offload_tags=())
        raise


@contextmanager
def _unlinking_segments(setup: VllmSetup) -> Iterator[None]:
    """A split engine on a CPU leaves shared memory under a fixed name, which stops the next one.

    Once it has started, every rank has mapped the segments, and none needs their names.
    """
    try:
        yield
    finally:
        for mapped in psutil.Process().memory_maps() if setup.tensor_parallel > 1 else ():
            if Path(mapped.path).match("/dev/shm/*-cpushm_*"):
                Path(mapped.path).unlink(missing_ok=True)


@contextmanager
def sparing_the_trainer(model: Any) -> Iterator[None]:
    """vLLM changes transformers in this process, which the trainer and its reference use too.

    It registers configuration classes of its own. Where it runs transformers' code for a model, it
    also makes that class compile its calls, and ask for vLLM's settings when it is built.
    """
    bodies = {type(m): type(m).__init__ for m in model.modules() if isinstance(m, PreTrainedModel)}
    try:
        yield
    finally:
        AutoConfig.register(model.config.model_type, type(model.config), exist_ok=True)
        for body, original in bodies.items():
            if body.__init__ is not original and "do_not_compile" not in vars(body):
                changes = {"do_not_compile": True}  # vLLM's own instance overrides it
                build = {"__init__": partialmethod(_build, original, body.__init__)}
                for name, value in (changes | build).items():
                    setattr(body, name, value)


def _build(body: Any, original: Any, vllms: Any, *given: Any, **named: Any) -> None:
    from vllm.config import get_current_vllm_config_or_none

    (vllms if get_current_vllm_config_or_none() else original)(body, *given, **named)
