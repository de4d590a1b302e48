"""What the compiled update computes, as far as a CPU can show. tests/with_gpu has the rest."""

import random
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from rlvr.stages.doctor.workload import random_groups
from rlvr.stages.policy import kernels, logprobs
from rlvr.stages.policy.attention import tree_mask
from rlvr.stages.policy.compiling import try_compiling
from rlvr.stages.policy.model import Policy, head_chunk
from rlvr.stages.policy.packing import fill
from rlvr.stages.update.gradient import Minibatch
from support.fused import dense_attention, fused_on_a_cpu, visible_pairs
from support.reference import gradient, overlapping_rows, relative_error, scored, settings
from support.tiny import tiny_model

CPU = torch.device("cpu")


@pytest.fixture
def uncompiled():
    with fused_on_a_cpu():
        yield


def gradient_of(policy, samples, recompute=False, budget=40):
    if recompute:
        policy.recompute_layers()
    Minibatch(policy, samples, settings({"rollout.temperature": 0.7}), budget).backward()
    return gradient(policy.model)


@pytest.mark.parametrize("shape", ["tree", "rows"])
@pytest.mark.parametrize("seed", range(6))
def test_the_blocks_show_each_node_its_ancestors_and_no_block_is_empty(shape, seed):
    rng, lengths = random.Random(seed), [1, 60, 127, 128, 129, 256, 300]
    parts = [[[n] * rng.choice(lengths) for n in range(2)] for _ in range(3)]
    sequences = sorted([token for part in parts for token in rng.choice(part)] for _ in range(3))
    (pack,) = fill(shape, sequences, [0, 1, 2], 10_000)
    mask = kernels.block_mask(pack, CPU)
    expected = torch.eye(kernels.padded_length(pack.nodes), dtype=torch.bool)
    expected[: pack.nodes, : pack.nodes] = tree_mask(pack, CPU) == 0
    assert torch.equal(visible_pairs(mask), expected)
    needed = expected.unflatten(0, (-1, kernels.BLOCK)).unflatten(2, (-1, kernels.BLOCK))
    assert mask.kv_num_blocks.sum() + mask.full_kv_num_blocks.sum() == needed.any((1, 3)).sum()


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
@pytest.mark.parametrize("recompute", [False, True])
def test_the_kernels_give_the_plain_gradient(uncompiled, architecture, recompute):
    policy = Policy(tiny_model(architecture))
    policy.head_chunk, samples = 7, scored(policy.model, overlapping_rows(), 0.7)
    expected = gradient_of(policy, samples)
    assert try_compiling(policy) is None and policy.compiled
    assert relative_error(gradient_of(policy, samples, recompute), expected) < 1e-5


def no_compiler(*_, **__):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


def unmasked(query, key, value, block_mask, **options):
    return scaled_dot_product_attention(query, key, value, is_causal=True, **options)


def without_gradient(query, *others, **options):
    return dense_attention(query, *others, **options).detach()


@pytest.mark.parametrize(
    ("attention", "cause"),
    [
        (no_compiler, "RuntimeError: Failed to find C compiler."),
        (unmasked, "differs by"),
        (without_gradient, "differs by"),
        (lambda query, *_, **__: query * np.nan, "differs by"),
    ],
)
def test_kernels_that_fail_their_trial_are_not_used(uncompiled, attention, cause):
    policy = Policy(tiny_model())
    samples = scored(policy.model, overlapping_rows())
    expected = gradient_of(policy, samples)
    with patch.object(kernels, "flex_attention", attention):
        assert cause in try_compiling(policy)
    assert torch.equal(gradient_of(policy, samples), expected)


def test_a_model_with_attention_of_its_own_is_not_compiled():
    policy = Policy(tiny_model("convolution"))
    assert "its own attention" in try_compiling(policy) and not policy.compiled


class Casts(TorchDispatchMode):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.count = shape, 0

    def __torch_dispatch__(self, function, types, given=(), named=None):
        narrows = function is torch.ops.aten._to_copy.default and given[0].dtype == torch.float32
        self.count += narrows and given[0].shape == self.shape
        return function(*given, **(named or {}))


def test_the_heads_matrix_is_cast_once_for_all_its_chunks(uncompiled):
    policy = Policy(tiny_model(vocab_size=11), torch.bfloat16)
    policy.head_chunk, samples = 3, scored(policy.model, overlapping_rows())
    policy.compile_layers()
    with Casts(policy.head.weight.shape) as casts:
        Minibatch(policy, samples, settings(), 1000).backward()
    assert casts.count == 1


def test_a_chunk_of_the_head_grows_with_the_gpu():
    rows = [head_chunk(151936, "cuda", size * 10**9) for size in (24, 80)]
    assert rows == [617, 2056] and head_chunk(151936, "cpu", 10**12) == 220


@pytest.fixture
def flex_on_a_cpu(monkeypatch):
    """FlexAttention's own definition, which has a backward pass. Its kernel for a CPU has none."""
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    yield
    kernels.compiled.cache_clear()
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_fused_layers_and_head_give_the_plain_gradient(flex_on_a_cpu, monkeypatch):
    """Through torch's real compiler, which leaves out only the attention."""
    monkeypatch.setattr(kernels, "flex_attention", torch.compiler.disable(kernels.flex_attention))
    policy = Policy(tiny_model("qwen3"))
    policy.head_chunk, samples = 7, scored(policy.model, overlapping_rows(), 0.7)
    expected = gradient_of(policy, samples)
    assert try_compiling(policy) is None
    assert relative_error(gradient_of(policy, samples, recompute=True), expected) < 1e-5


@pytest.mark.slow
def test_in_bf16_a_layer_is_one_graph_for_every_length(flex_on_a_cpu, monkeypatch):
    """With its attention inside, as on a GPU. The graphs are traced, and then run op by op."""
    counter = CompileCounterWithBackend("aot_eager")
    traced = cache(partial(torch.compile, backend=counter, dynamic=True, fullgraph=True))
    monkeypatch.setattr(logprobs, "compiled", lambda function: function)
    policy = Policy(tiny_model("qwen3", head_dim=16), torch.bfloat16)
    batches = [random_groups(policy.model, 2, 30, longest) for longest in (16, 100, 40)]
    exact = [gradient_of(Policy(policy.model), each, budget=768) for each in batches]
    plain = [gradient_of(policy, each, budget=768) for each in batches]
    with patch.object(kernels, "compiled", traced):
        policy.compile_layers()
        fused, first = [gradient_of(policy, batches[0], budget=768)], counter.frame_count
        fused += [gradient_of(policy, each, budget=768) for each in batches[1:]]
    assert counter.frame_count == first > 0
    for found, rounded, expected in zip(fused, plain, exact, strict=True):
        assert relative_error(found, expected) < 2 * relative_error(rounded, expected)
