from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlvr.stages.advise.sketch import CountSketch, ScoreSketcher
from rlvr.stages.policy.model import Policy
from support.tiny import tiny_model


def folded(sketcher, tensors):
    sketch = torch.zeros(sketcher.width)
    for index, tensor in enumerate(tensors):
        sketcher.add(sketch, index, tensor)
    return sketch


def test_inner_products_are_unbiased_even_where_every_piece_is_alike():
    first = [torch.ones(20, 13), torch.ones(5), torch.ones(30)]
    second = [torch.ones(20, 13) / 2, -torch.ones(5), torch.arange(30) / 30]
    exact = sum((a * b).sum() for a, b in zip(first, second, strict=True)).item()
    sketchers = (CountSketch(first, seed, width=13) for seed in range(1000))
    found = np.array([folded(each, first) @ folded(each, second) for each in sketchers])
    assert abs(found.mean() - exact) < 3 * found.std() / np.sqrt(len(found))
    assert found.std() < 1.3 * exact * np.sqrt(2 / 13)  # as with a sign of its own for each entry


def test_a_low_rank_gradient_with_an_outlying_column_keeps_its_norm():
    torch.manual_seed(0)
    columns = torch.randn(1024)
    columns[7] = 1000
    gradient = [torch.outer(torch.randn(2048), columns)]
    for seed in range(3):
        sketch = folded(CountSketch(gradient, seed), gradient)
        assert (sketch.norm() / gradient[0].double().norm()).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("architecture", ["llama", "convolution"])
def test_sketches_keep_the_inner_products_of_a_models_own_gradients(architecture):
    model = tiny_model(architecture, intermediate_size=1024)
    answers = [[2, 0], [2, 3, 4], [0]]
    gradients = []
    for answer in answers:
        logprobs = (model(torch.tensor([[3, 6, 7, *answer]])).logits[0, 2:-1] / 0.7).log_softmax(-1)
        parts = torch.autograd.grad(logprobs[range(len(answer)), answer].sum(), model.parameters())
        gradients.append(torch.cat([part.flatten() for part in parts]).numpy())
    exact = np.array(gradients) @ np.array(gradients).T

    def sketches(seed):
        sketcher = ScoreSketcher(Policy(model), temperature=0.7, budget=64, seed=seed)
        responses = [SimpleNamespace(prompt_ids=[3, 6, 7], token_ids=each) for each in answers]
        return np.array([sketcher(response) for response in responses])

    found, norms = sketches(0), np.sqrt(exact.diagonal())
    assert found.shape[1] < len(gradients[0])
    assert (abs(found @ found.T - exact) / np.outer(norms, norms)).max() < 0.02
    assert all(weight.grad is None for weight in model.parameters())
    assert (sketches(0) == found).all()
    assert (sketches(1) != found).any()
