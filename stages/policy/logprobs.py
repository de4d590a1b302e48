"""Log-probabilities of responses, without ever holding a tokens x vocabulary matrix."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from rlvr.stages.policy.kernels import compiled, target_logprobs
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Indices, Pack


class Response(Protocol):
    """One that may hold observations has a `loss_mask` too."""

    @property
    def prompt_ids(self) -> Indices: ...
    @property
    def token_ids(self) -> Indices: ...


def pack_responses(policy: Policy, responses: Sequence[Response], budget: int) -> list[Pack]:
    """A response's last token predicts nothing, so it is no input."""
    inputs = [np.concatenate([each.prompt_ids, each.token_ids])[:-1] for each in responses]
    return policy.pack(inputs, budget, free_mask=policy.compiled)


def response_logprobs(
    policy: Policy, pack: Pack, responses: Sequence[Response], temperature: float
) -> Tensor:
    """[members of the pack, longest response], zero at observations and after a response's end."""
    return _scores(policy, pack, responses, temperature, entropy=False)[..., 0]


def logprobs_and_entropy(
    policy: Policy, pack: Pack, responses: Sequence[Response], temperature: float
) -> tuple[Tensor, Tensor]:
    """The same, and the entropy of the distribution that each token was drawn from."""
    scores = _scores(policy, pack, responses, temperature, entropy=True)
    return scores[..., 0], scores[..., 1]


def _scores(
    policy: Policy, pack: Pack, responses: Sequence[Response], temperature: float, entropy: bool
) -> Tensor:
    members = [responses[index] for index in pack.members]
    paths = zip(members, pack.paths, strict=True)
    predictors = np.concatenate([path[len(member.prompt_ids) - 1 :] for member, path in paths])
    targets = np.concatenate([member.token_ids for member in members])
    pick = partial(_pick_compiled if policy.compiled else _pick, policy, temperature, entropy)
    masks = [getattr(each, "loss_mask", np.ones(len(each.token_ids), bool)) for each in members]
    (own,) = np.where(np.concatenate(masks))
    flat = policy.run(lambda: pick(policy.hidden(pack), predictors[own], targets[own]))
    if len(own) < len(targets):
        flat = flat.new_zeros(len(targets), flat.shape[1]).index_copy(0, policy.tensor(own), flat)
    lengths = [len(member.token_ids) for member in members]
    return pad_sequence(list(flat.split(lengths)), batch_first=True)


def _pick_compiled(
    policy: Policy,
    temperature: float,
    entropy: bool,
    hidden: Tensor,
    nodes: Indices,
    targets: Indices,
) -> Tensor:
    """Row i has log p(targets[i] | hidden[nodes[i]]), and the entropy if asked. Chunks are even."""
    count = -(-len(nodes) // policy.head_chunk)
    # On a GPU, indexing sums the gradients of repeats in a fixed order; index_select does not.
    states, ids = hidden[policy.tensor(nodes)], policy.tensor(targets)
    *earlier, last = zip(states.tensor_split(count), ids.tensor_split(count), strict=True)
    pick = partial(
        compiled(target_logprobs), policy.logits, policy.head_matrix(), temperature, entropy
    )
    again = partial(checkpoint, pick, use_reentrant=False) if torch.is_grad_enabled() else pick
    return torch.cat([*(again(*chunk) for chunk in earlier), pick(*last)])


def _pick(
    policy: Policy,
    temperature: float,
    entropy: bool,
    hidden: Tensor,
    nodes: Indices,
    targets: Indices,
) -> Tensor:
    """The same, with the head run once for a node that several responses share."""
    matrix, (distinct, rows) = policy.head_matrix(), np.unique(nodes, return_inverse=True)

    def pick(states: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        logits = policy.logits(states, matrix)
        logprobs = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
        # Indexing by [rows, targets] would sum repeats in the order its threads finish.
        picked = [logprobs.flatten().index_select(0, rows * logprobs.shape[1] + targets)]
        if entropy:
            picked.append(-(logprobs.exp() * logprobs).sum(1).index_select(0, rows))
        return torch.stack(picked, 1)

    # The backward pass computes all chunks but the last again, so the short one comes first.
    starts = [0, *reversed(range(len(distinct) - policy.head_chunk, 0, -policy.head_chunk))]
    sizes = np.diff([*starts, len(distinct)]).tolist()
    chunks = hidden.index_select(0, policy.tensor(distinct)).split(sizes)
    picked = torch.zeros(len(rows), 2 if entropy else 1, device=hidden.device)
    for start, states in zip(starts, chunks, strict=True):
        (places,) = np.where((start <= rows) & (rows < start + len(states)))
        inputs = (states, *map(policy.tensor, (rows[places] - start, targets[places])))
        keep = start == starts[-1] or not torch.is_grad_enabled()
        values = pick(*inputs) if keep else checkpoint(pick, *inputs, use_reentrant=False)
        picked = picked.index_copy(0, policy.tensor(places), values)
    return picked
