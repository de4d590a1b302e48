"""An engine's first samples, checked against the trainer before any work depends on them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rlvr.stages.errors import EngineError
from rlvr.stages.policy.logprobs import pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Indices
from rlvr.stages.rollout.engine import Engine, Request

SAMPLES, TOKENS = 4, 8
TOLERANCE = {torch.float32: 0.03, torch.bfloat16: 0.3}
"""Three times the default limits of an update's check, since these tokens are few."""


class Drawn(NamedTuple):
    prompt_ids: Indices
    token_ids: Indices
    logprobs: NDArray[np.float32]


def draw_trial(engine: Engine, prompt: list[int], longest: int) -> list[Drawn]:
    prompt = prompt[: longest // 2]
    requests = [Request(prompt, seed) for seed in range(SAMPLES)]
    completions = engine.sample(requests, min(TOKENS, longest - len(prompt)), 1.0)
    return [Drawn(np.array(prompt), each.token_ids, each.logprobs) for each in completions]


@torch.no_grad()
def mismatch_of(drawn: list[Drawn], policy: Policy) -> float:
    """The mean absolute difference of log-probs. Workers that share the policy all call this."""
    gaps = []
    for each in drawn:  # one pass each, so that all workers make the same number
        (pack,) = pack_responses(policy, [each], 1)
        (expected,) = response_logprobs(policy, pack, [each], 1.0)
        gaps.append(np.abs(each.logprobs - expected.cpu().numpy()))
    return float(np.concatenate(gaps).mean())


def check_trial(drawn: list[Drawn], policy: Policy, limit: float | None) -> None:
    """Finds a family that the engine computes differently. `limit` is train.max_mismatch."""
    if not (mismatch := mismatch_of(drawn, policy)) <= max(limit or 0, TOLERANCE[policy.dtype]):
        raise EngineError(
            f"its log-probs differ from the trainer's by {mismatch:.3g} a token, which is more "
            "than train.max_mismatch allows"
        )
