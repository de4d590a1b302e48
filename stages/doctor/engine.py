"""vLLM's reload, adapters and sleep, on the engine that runs use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import torch

from rlvr.stages.doctor.findings import Fault, NotTried
from rlvr.stages.doctor.machine import usable_device
from rlvr.stages.doctor.trainer import PROMPT
from rlvr.stages.doctor.workload import LORA, random_model
from rlvr.stages.errors import EngineError
from rlvr.stages.policy.devices import capacity, choose_dtype
from rlvr.stages.policy.lora import add_adapters
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.engine import vllm_suits, vllm_version
from rlvr.stages.rollout.trial import draw_trial, mismatch_of
from rlvr.stages.update.mismatch import MAX_MISMATCH

if TYPE_CHECKING:
    from rlvr.stages.rollout.vllm_engine import VllmEngine

LONGEST, SHARE = 256, 0.3
REMEDY = "Reinstall vLLM at the version in constraints.txt, or set rollout.engine: torch."


def vllm_reload() -> str:
    with _engine() as (policy, engine):
        return f"{vllm_version()} replaces every tensor, and {_follows(policy, engine)}"


def vllm_adapter() -> str:
    with _engine(LORA.rank) as (policy, engine):
        if engine.rounds_adapters:
            raise Fault(f"vLLM does not take the adapter, so it would be merged. {REMEDY}")
        engine.release()
        add_adapters(policy, LORA, seed=0)
        return f"with LoRA, vLLM {_follows(policy, engine)}"


def vllm_sleep() -> str:
    if vllm_version() and usable_device().type != "cuda":
        raise NotTried("vLLM sleeps only on a GPU")
    with _engine() as (policy, engine):
        awake = torch.cuda.mem_get_info()[0]
        engine.release()
        freed, taken = torch.cuda.mem_get_info()[0] - awake, SHARE * capacity(policy.device)
        if freed < taken / 2:
            raise Fault(
                f"Asleep, vLLM frees only {freed / 1e9:.1f} of {taken / 1e9:.1f} GB. Remove "
                "expandable_segments from PYTORCH_CUDA_ALLOC_CONF, or set rollout.engine: torch."
            )
        words = f"it frees {freed / 1e9:.1f} GB, wakes, and {_follows(policy, engine)}"
    with _engine():  # as a run does when it goes back to a checkpoint
        return f"{words}; a second engine starts after it"


@contextmanager
def _engine(rank: int = 0) -> Iterator[tuple[Policy, "VllmEngine"]]:
    if not (version := vllm_version()):
        raise NotTried("vLLM is not installed; add the [vllm] extra to sample faster on a GPU")
    device = usable_device()
    if not vllm_suits(device.type):
        raise NotTried(f"{version} is not built for this device, so runs use the torch engine")
    from rlvr.stages.rollout.vllm_engine import VllmEngine
    from rlvr.stages.rollout.vllm_start import VllmSetup

    policy = Policy(random_model(device, small=True), choose_dtype("auto", device))
    try:
        with closing(VllmEngine(policy, frozenset(), VllmSetup(LONGEST, SHARE, rank))) as engine:
            yield policy, engine
    except EngineError as error:
        raise Fault(f"vLLM is unusable: {error} {REMEDY}") from error


@torch.no_grad()
def _follows(policy: Policy, engine: "VllmEngine") -> str:
    """After a large change of the trained weights."""
    before = draw_trial(engine, PROMPT, LONGEST)
    engine.release()
    for weight in policy.model.parameters():
        if weight.requires_grad:
            weight += 0.05 * torch.randn_like(weight)
    after, limit = draw_trial(engine, PROMPT, LONGEST), MAX_MISMATCH[policy.dtype]
    stale, fresh = mismatch_of(before, policy), mismatch_of(after, policy)
    if not fresh <= limit < stale:
        raise Fault(
            f"Its log-probs are off by {fresh:.2g}, and stale ones by {stale:.2g}. {REMEDY}"
        )
    return f"follows a step to {fresh:.1e} (stale: {stale:.1e})"
