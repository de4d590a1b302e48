"""Compiling a policy's update, if a trial shows that the compiled one computes the same."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.errors import cause_of
from rlvr.stages.policy.logprobs import pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.policy.packing import Indices

TOLERANCE = 0.25
"""Relative to the plain result. bf16's rounding gives a few hundredths."""
PROMPT_TOKENS, RESPONSE_TOKENS = 8, 160
"""With a short prompt and long responses, a wrong mask changes much of what a node sees."""
OWN_ATTENTION = "the model needs its own attention"


class _Response(NamedTuple):
    prompt_ids: Indices
    token_ids: Indices


def suits_compiling(device: torch.device, dtype: torch.dtype) -> bool:
    """FlexAttention has no backward pass on a CPU."""
    return device.type == "cuda" and dtype == torch.bfloat16


def try_compiling(policy: Policy) -> str | None:
    """Returns None, or why the policy stays uncompiled. Adapters come before."""
    if not (policy.layers() and policy.can_pack(PROMPT_TOKENS + RESPONSE_TOKENS)):
        return OWN_ATTENTION
    plain = _trial(policy)
    policy.compile_layers()
    try:
        error = max(map(_relative_error, _trial(policy), plain))
    except Exception as failure:  # torch's compiler, Triton and the C compiler each raise their own
        policy.compiled = False
        policy.model.zero_grad()
        return cause_of(failure)
    policy.compiled = error <= TOLERANCE
    return None if policy.compiled else f"its result differs by {error:.0%} from the plain one"


def _trial(policy: Policy) -> tuple[Tensor, Tensor]:
    """A small tree's log-probs, and the gradient that reaches the first layer through the rest."""
    vocabulary = policy.head.weight.shape[0]
    prompt, *answers = np.random.default_rng(0).integers(vocabulary, size=(4, RESPONSE_TOKENS))
    responses = [_Response(prompt[:PROMPT_TOKENS], answer) for answer in answers]
    (pack,) = pack_responses(policy, responses, 4 * RESPONSE_TOKENS)
    logprobs = response_logprobs(policy, pack, responses, 1.0)
    logprobs.sum().backward()
    weights = [weight for weight in policy.layers()[0].parameters() if weight.requires_grad]
    found = (torch.zeros_like(each) if each.grad is None else each.grad for each in weights)
    gradient = torch.cat([full_tensor(each).flatten() for each in found])
    policy.model.zero_grad()
    return logprobs.detach()[np.argsort(pack.members)], gradient


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float(((found - expected).norm() / expected.norm()).nan_to_num(torch.inf))
