"""Linear layers through oneDNN against torch's own, on any processor that has both."""

import copy
import weakref

import pytest
import torch
from torch import nn

from rlvr.stages.policy.loading import load_policy
from rlvr.stages.policy.onednn import OneDnnLinear, use_onednn
from support.reference import gradient, overlapping_rows, plain_logprobs, relative_error, scored
from support.tiny import ARCHITECTURES, save_tiny_model, tiny_model

pytestmark = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()),
    reason="this build of torch has no oneDNN beside MKL",
)


def rerouted(module):
    twin = copy.deepcopy(module)
    use_onednn(twin)
    assert any(type(each) is OneDnnLinear for each in twin.modules())
    return twin


@pytest.mark.parametrize("rows", [(), (0,), (1,), (1, 1), (7,), (3, 43)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 5), (5, 1), (70, 33)])
@pytest.mark.parametrize("bias", [False, True])
def test_a_layer_and_its_gradients_are_torchs_own(rows, inputs, outputs, bias):
    torch.manual_seed(0)
    layer = nn.Linear(inputs, outputs, bias)
    strided = torch.randn(*rows, 2 * inputs)[..., ::2].requires_grad_()
    upstream = torch.randn(*rows, outputs)

    def results(each):
        output = each(strided)
        return output, torch.autograd.grad(output, [strided, *each.parameters()], upstream)

    torch.testing.assert_close(results(rerouted(layer)), results(layer))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_models_gradient_is_torchs_own(architecture):
    model = tiny_model(architecture)
    twin, samples = rerouted(model), scored(model, overlapping_rows())
    for each in (model, twin):
        torch.cat(plain_logprobs(each, samples, 1.0)).sum().backward()
    assert relative_error(gradient(twin), gradient(model)) < 1e-5


def test_a_frozen_layer_keeps_no_input_and_passes_the_gradient_on():
    layer, leaf = rerouted(nn.Linear(4, 3)).requires_grad_(False), torch.ones(2, 4).requires_grad_()
    states = leaf + 1
    output, alive = layer(states), weakref.ref(states)
    del states
    assert alive() is None
    output.sum().backward()
    torch.testing.assert_close(leaf.grad, layer.weight.sum(0).expand(2, 4))


@pytest.mark.parametrize(
    ("amd", "vectors", "dtype", "expected"),
    [
        (True, "AVX512", torch.float32, OneDnnLinear),
        (True, "AVX512", torch.bfloat16, nn.Linear),
        (True, "AVX2", torch.float32, nn.Linear),
        (False, "AVX512", torch.float32, nn.Linear),
    ],
)
def test_only_fp32_on_amd_with_avx512_is_rerouted(
    tmp_path, monkeypatch, amd, vectors, dtype, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": amd})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    assert type(load_policy(save_tiny_model(tmp_path), torch.device("cpu"), dtype).head) is expected
