"""Gradients that are added in place, against autograd's own."""

import pytest
import torch

from rlvr.stages.policy.model import Policy
from rlvr.stages.update.in_place import adding_in_place
from support.reference import gradient, overlapping_rows, plain_logprobs, relative_error, scored
from support.tiny import tiny_model


def two_passes(model, samples):
    for part in (samples[:4], samples[4:]):
        torch.cat(plain_logprobs(model, part)).sum().backward()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("padding", [None, 3])
def test_each_step_has_autograds_gradient_in_the_same_memory(tied, padding):
    model = tiny_model(tie_word_embeddings=tied, pad_token_id=padding, attention_bias=True)
    model.model.layers[0].mlp.requires_grad_(False)
    policy, held = Policy(model), []
    for seed in range(2):
        samples = scored(model, overlapping_rows(seed=seed))
        with adding_in_place(policy):
            two_passes(model, samples)
        held.append(policy.head.weight.grad)
        found = gradient(model)
        two_passes(model, samples)
        assert relative_error(found, gradient(model)) < 1e-6
    assert held[0].data_ptr() == held[1].data_ptr()
