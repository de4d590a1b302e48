"""The one loss behind every algorithm. With q = pi / pi_old, it maximises

    J = sum over tokens of share * (w * term(q, A) - kl * (e^d - d - 1)),   d = log pi_ref - log pi

where the algorithm chooses what q covers, how the term clips it, and each token's share.
Tensors are [responses, tokens]; what belongs to a whole response is [responses, 1].
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rlvr.stages.params.presets import Algorithm, Ratio

MAX_LOG_RATIO = 20.0
"""Exponents stop here, far past any clip range and well before fp32 overflows."""


@dataclass(frozen=True)
class Objective:
    method: Algorithm
    max_tokens: int
    responses: int
    tokens: int
    """`responses` and `tokens` count the whole optimizer step, not the micro-batch."""
    kl: float = 0.0
    mismatch_cap: float | None = None
    """None turns the sampler-mismatch weights w off."""


@dataclass(frozen=True)
class LossInputs:
    """A micro-batch. Only `logprobs` has a gradient."""

    logprobs: Tensor
    old_logprobs: Tensor
    sampler_logprobs: Tensor
    loss_mask: Tensor
    advantages: Tensor
    ref_logprobs: Tensor | None = None


def policy_loss(inputs: LossInputs, objective: Objective) -> tuple[Tensor, dict[str, Tensor]]:
    """This micro-batch's part of -J, and its sums over tokens of `clipped` and `kl`."""
    method, logprobs, loss_mask = objective.method, inputs.logprobs, inputs.loss_mask
    lengths = loss_mask.sum(1, keepdim=True).clamp(min=1)
    per_token = torch.where(loss_mask, logprobs - inputs.old_logprobs, 0)
    log_ratio = _log_ratio(per_token, lengths, method.ratio)
    terms, clipped = _clipped_terms(log_ratio, logprobs, inputs.advantages, method)
    if method.ratio == "product" and method.clip != "weight":
        # Each token carries its own gradient, but the response's value counts only once.
        terms = terms - terms.detach() * (1 - 1 / lengths)
    if objective.mismatch_cap is not None:
        weights = torch.where(loss_mask, inputs.old_logprobs - inputs.sampler_logprobs, 0).exp()
        terms = terms * weights.clamp(max=objective.mismatch_cap)
    sums = {"clipped": (clipped & loss_mask).sum()}
    if inputs.ref_logprobs is not None:
        gap = torch.where(loss_mask, inputs.ref_logprobs - logprobs, 0).clamp(max=MAX_LOG_RATIO)
        divergence = gap.expm1() - gap
        terms = terms - objective.kl * divergence
        sums["kl"] = divergence.detach().sum()
    return -(torch.where(loss_mask, terms, 0) / _denominator(lengths, objective)).sum(), sums


def _log_ratio(per_token: Tensor, lengths: Tensor, level: Ratio) -> Tensor:
    """For a ratio of whole responses, every token gets its value but only its own gradient."""
    if level == "token":
        return per_token
    total = per_token.detach().sum(1, keepdim=True)
    return (total if level == "product" else total / lengths) + (per_token - per_token.detach())


def _clipped_terms(
    log_ratio: Tensor, logprobs: Tensor, advantages: Tensor, method: Algorithm
) -> tuple[Tensor, Tensor]:
    """Each token's term, and whether the clip changed it. All bounds apply in log space.

    ppo     min(q A, clip(q, 1 - low, 1 + high) A)
    cap     min(q, 1 + high) A, for either sign of A
    weight  stopgrad(min(q, 1 + high)) A log pi
    """
    high = math.log1p(method.clip_high)
    low = math.log1p(-method.clip_low) if method.clip_low < 1 else -math.inf
    bounded = log_ratio.clamp(max=high)
    if method.clip == "ppo":
        bounded = torch.where(advantages > 0, bounded, log_ratio.clamp(min=low))
    clipped = (bounded != log_ratio) & (advantages != 0)
    ratio = bounded.clamp(max=MAX_LOG_RATIO).exp()
    if method.clip == "weight":
        return ratio.detach() * advantages * logprobs, clipped
    return ratio * advantages, clipped


def _denominator(lengths: Tensor, objective: Objective) -> Tensor | int:
    denominators: dict[str, Tensor | int] = {
        "response_mean": objective.responses * lengths,
        "responses": objective.responses,
        "tokens": objective.tokens,
        "max_tokens": objective.responses * objective.max_tokens,
    }
    return denominators[objective.method.normaliser]
