"""What a model takes on a device, worked out before any weight is loaded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.architecture import context_length, skeleton
from rlvr.stages.policy.devices import MICRO_BATCH_TOKENS, SAMPLING_TOKENS
from rlvr.stages.policy.lora import linear_layers
from rlvr.stages.policy.model import head_chunk, layers_of
from rlvr.stages.update.loss import Loss

BYTES_A_LOGIT = 16
"""A chunk's logits, their log-softmax and the gradients of both, in fp32."""
USABLE = 0.9
"""The rest of a GPU goes to CUDA, NCCL and fragmentation."""
ENGINE_BYTES = 3 * 10**9
"""An allowance for vLLM's activations and CUDA graphs."""


@dataclass(frozen=True)
class Footprint:
    """Bytes. From `loading` on, they are on each device."""

    checkpoint: int
    whole: int
    """The weights in fp32, as the torch engine samples from them."""
    arithmetic: int
    """The weights in the precision of the arithmetic, as vLLM holds them."""
    cache_token: int
    """One token's keys and values."""
    longest: int
    """The most tokens in a prompt with its response."""
    workers: int
    heads: int
    vocabulary: int
    loading: int
    training: int
    """Weights, gradients and the optimizer's state."""
    optimizer: int
    resting: int
    """What stays between updates, beside the engine."""
    offloaded: int
    """The same with compute.offload."""
    working: int
    """An estimate for one micro-batch: activations, and weights that are cast or gathered."""


def needs_reference(params: Params, losses: Iterable[Loss] = ()) -> bool:
    """A copy of the initial model, for KL or a loss in any phase. Adapters are turned off."""
    kl = any(each.update.kl for each in params.phases().values())
    return not params.model.lora.rank and (
        kl or any("ref_logprobs" in each.uses for each in losses)
    )


def footprint(
    config: Any, params: Params, dtype: torch.dtype, workers: int, losses: Iterable[Loss] = ()
) -> Footprint:
    """Frozen matrices count as published in bf16."""
    model, rank = skeleton(config), params.model.lora.rank
    text, count = model.config.get_text_config(), _count(model)
    weights = trained = 4 * count
    in_layers = {w for layer in layers_of(model) for w in layer.parameters() if w.ndim > 1}
    linear = [layer.weight for layer in linear_layers(model).values()]
    narrowed = sum(weight.numel() for weight in (in_layers if workers > 1 else linear))
    frozen = weights - (4 - dtype.itemsize) * narrowed
    reference = (frozen if workers > 1 else weights) if needs_reference(params, losses) else 0
    if rank:
        trained = 4 * rank * sum(sum(weight.shape) for weight in linear)
        weights = frozen + trained
    resting = weights + reference + 2 * trained
    weighs = all(phase.update.importance_sampling for phase in params.phases().values())
    old_weights = 0 if weighs else trained
    longest = params.data.max_prompt_tokens + params.longest_response
    vocabulary, width = model.get_output_embeddings().weight.shape
    heads, key_width = _attention(text, width)[:2]
    return Footprint(
        checkpoint=3 * trained + (4 * count if rank else 0),
        whole=4 * count,
        arithmetic=dtype.itemsize * count,
        cache_token=2 * key_width * text.num_hidden_layers * dtype.itemsize,
        longest=min(longest, context_length(text) or longest),
        workers=workers,
        heads=heads,
        vocabulary=vocabulary,
        loading=4 * count if workers == 1 else weights // workers,
        training=(resting + trained + old_weights) // workers,
        optimizer=2 * trained // workers,
        resting=max(4 * count, resting) if workers == 1 else resting // workers,
        offloaded=(weights + reference) // workers if workers > 1 else 0,
        working=_activations(text, width, params, dtype) + _copies(model, params, dtype, workers),
    )


def _count(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _attention(text: Any, width: int) -> tuple[int, int, int]:
    """The query heads, and the widths of all keys and of all queries."""
    heads = getattr(text, "num_attention_heads", 1)
    size = vars(text).get("head_dim") or width // heads
    return heads, size * (vars(text).get("num_key_value_heads") or heads), size * heads


def _activations(text: Any, width: int, params: Params, dtype: torch.dtype) -> int:
    """What autograd keeps, as counted for Qwen3's uncompiled layers under bf16 autocast."""
    response = max(phase.rollout.max_tokens for phase in params.phases().values())
    longest = params.data.max_prompt_tokens + response
    tokens = max(longest, params.compute.micro_batch_tokens or MICRO_BATCH_TOKENS["cuda"])
    (_, keys, queries), sizes = _attention(text, width), vars(text)
    mlp = sizes.get("moe_intermediate_size") or sizes.get("intermediate_size") or 4 * width
    mlp = max(mlp) if isinstance(mlp, list) else mlp
    mlp *= sizes.get("num_experts_per_tok") or 1
    layer: int = tokens * (26 * width + 8 * mlp + 16 * queries + 6 * keys) * dtype.itemsize // 2
    layers: int = text.num_hidden_layers
    if params.compute.gradient_checkpointing:
        return layer + layers * tokens * 4 * width
    return layers * layer


def _copies(model: Any, params: Params, dtype: torch.dtype, workers: int) -> int:
    layers = [_count(layer) for layer in layers_of(model)] or [0]
    head = model.get_output_embeddings().weight.numel()
    if workers == 1:
        keeps_casts = not (params.compute.gradient_checkpointing or params.model.lora.rank)
        cast: int = head + (sum(layers) if keeps_casts else max(layers))
        return dtype.itemsize * cast
    # The embedding and the head are whole in fp32, and so are their gradients; two layers travel.
    outside = (4 if params.model.lora.rank else 8) * (_count(model) - sum(layers))
    return int(outside + dtype.itemsize * (head + 2 * max(layers)))


def update_peak(needs: Footprint, room: int, offload: bool) -> int:
    """An estimate for a GPU with `room` bytes. With `offload`, only a step needs the optimizer."""
    logits = BYTES_A_LOGIT * head_chunk(needs.vocabulary, "cuda", room) * needs.vocabulary
    return needs.training + max(0, needs.working + logits - (needs.optimizer if offload else 0))


def parks_optimizer(needs: Footprint, room: int, params: Params) -> bool:
    """Moving its state for every step takes time, so that is done only where it is needed."""
    return params.compute.offload and update_peak(needs, room, offload=False) > USABLE * room


def tensor_parallel(needs: Footprint, room: int, params: Params) -> int:
    """The fewest workers for which vLLM's weights leave half of its memory to the cache."""
    workers, share = needs.workers, params.compute.vllm_memory * room
    splits = [n for n in range(1, workers + 1) if workers % n == needs.heads % n == 0]
    fewest = next((n for n in splits if needs.arithmetic / n <= share / 2), splits[-1])
    return min(workers, params.compute.vllm_tensor_parallel or fewest)


def engine_bytes(needs: Footprint, split: int) -> int:
    """An estimate of the least on each GPU: the weights, and the cache of one longest sequence."""
    return (needs.arithmetic + needs.longest * needs.cache_token) // split + ENGINE_BYTES


def sampling_tokens(needs: Footprint, device: torch.device, room: int, plays: bool = False) -> int:
    """The torch engine's cache. On a GPU, a step takes as long for one sample as for hundreds.

    In a run that `plays` episodes, their earlier turns take as much again.
    """
    if device.type != "cuda":
        return SAMPLING_TOKENS
    # By calculation and not by what is free, which would change the waves from run to run.
    spare = room - needs.resting - needs.arithmetic - (needs.whole if needs.workers > 1 else 0)
    return max(SAMPLING_TOKENS, spare // (4 if plays else 2) // needs.cache_token)


def refuse_if_too_large(
    needs: Footprint, room: int, params: Params, *, training: bool, vllm_on_gpu: bool
) -> None:
    """Only what cannot fit under any token budget is refused."""
    number = "cluster.samplers" if params.cluster.samplers and not training else "cluster.workers"
    remedy = f"Raise {number}, or for a new run take a smaller model.name"
    _require(needs.loading, room, "loading it", remedy)
    if training:
        lora = "lower" if params.model.lora.rank else "set"
        remedy = f"Raise cluster.workers, or for a new run {lora} model.lora.rank"
        _require(needs.training, room, "training it", remedy)
    if training and params.cluster.samplers:
        return  # it has no engine
    if vllm_on_gpu:
        share = params.compute.vllm_memory * room
        remedy = f"Raise compute.vllm_memory, or {number} and compute.vllm_tensor_parallel"
        split = tensor_parallel(needs, room, params)
        _require(needs.arithmetic / split, share, "vLLM's copy", remedy)
        beside, remedy = needs.resting if training else needs.loading, "Set compute.offload"
        if params.compute.offload:
            beside, remedy = needs.offloaded if training else 0, f"Raise {number}"
        remedy += ", or lower compute.vllm_memory"
        _require(beside, room - share, "the trainer, beside vLLM,", remedy)
    else:
        remedy = "Use vLLM on GPUs, which can be split over several workers"
        _require(needs.whole, room, "sampling from a whole copy", remedy)


def _require(size: float, limit: float, what: str, remedy: str) -> None:
    if size > limit:
        raise UserError(
            f"This model cannot fit: {what} takes at least {size / 1e9:.3g} GB, and there is "
            f"room for {limit / 1e9:.3g} GB. {remedy} (docs/scale.md)."
        )
