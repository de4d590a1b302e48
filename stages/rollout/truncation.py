"""top-k and top-p, for evaluation. Training samples from the whole distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlvr.stages.rollout.engine import Request


def truncated(logprobs: Tensor, requests: Sequence[Request]) -> Tensor:
    """Row i over its `top_k` likeliest tokens, and of those the fewest that hold `top_p`.

    That is the order of vLLM and transformers.
    """
    if all(each.top_k is None and each.top_p == 1 for each in requests):
        return logprobs
    width, device = logprobs.shape[1], logprobs.device
    top_k = torch.tensor([[min(each.top_k or width, width)] for each in requests], device=device)
    top_p = torch.tensor([[each.top_p] for each in requests], dtype=torch.float64, device=device)
    ranked, order = logprobs.sort(descending=True, stable=True)
    ranked = ranked.masked_fill(torch.arange(width, device=device) >= top_k, -torch.inf)
    shares = ranked.softmax(-1)
    before = shares.cumsum(-1, dtype=torch.float64) - shares
    ranked = ranked.masked_fill((before >= top_p) & (top_p < 1), -torch.inf)
    return logprobs.scatter(1, order, ranked.log_softmax(-1))
