"""The fast update against a plain padded reference."""

import pytest
import torch

from rlvr.stages.policy import attention
from rlvr.stages.policy.model import Policy
from rlvr.stages.update.gradient import Minibatch
from support.reference import (
    gradient,
    overlapping_rows,
    plain_logprobs,
    relative_error,
    scored,
    settings,
)
from support.tiny import ARCHITECTURES, tiny_model


def reference_gradient(model, samples, temperature=1.0, reference=None, kl=0.0):
    """On-policy GRPO, written out: every sample is computed, and none is skipped."""
    loss = 0
    logprobs = plain_logprobs(model, samples, temperature)
    anchors = plain_logprobs(reference or model, samples, temperature)
    for sample, values, anchor in zip(samples, logprobs, anchors, strict=True):
        gap = anchor.detach() - values
        terms = (values - values.detach()).exp() * sample.advantage - kl * (gap.exp() - gap - 1)
        loss = loss - terms.mean() / len(samples)
    loss.backward()
    return gradient(model)


def fast_gradient(policy, samples, budget=1024, changes=None, reference=None, **options):
    batch = Minibatch(policy, samples, settings(changes), budget, **options)
    if reference:
        batch.record_reference(Policy(reference))
    batch.backward()
    return gradient(policy.model), batch


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("budget", [1, 30, 1024])
def test_the_gradient_equals_the_padded_reference(architecture, budget):
    model = tiny_model(architecture)
    policy, samples = Policy(model), scored(model, overlapping_rows(), temperature=0.7)
    policy.head_chunk = 7
    found, _ = fast_gradient(policy, samples, budget, {"rollout.temperature": 0.7})
    assert relative_error(found, reference_gradient(model, samples, 0.7)) < 1e-5


@pytest.mark.parametrize(
    ("architecture", "changes", "shape"),
    [
        ("llama", {}, "tree"),
        ("qwen3", {}, "tree"),
        ("gpt2", {}, "tree"),
        ("sliding", {"sliding_window": 64}, "tree"),
        ("sliding", {}, "padded"),
        ("soft_capped", {}, "padded"),
        ("convolution", {}, "padded"),
    ],
)
def test_a_tree_is_used_exactly_where_its_mask_is_right(architecture, changes, shape):
    model = tiny_model(architecture, **changes)
    _, batch = fast_gradient(Policy(model), scored(model, overlapping_rows()))
    assert {pack.shape for pack in batch.packs} == {shape}


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
@pytest.mark.parametrize("block", [3, 128])
def test_a_tree_in_blocks_has_the_same_gradient(monkeypatch, architecture, block):
    for name, value in {"SMALL_TREE": 0, "GATHERING_COST": 0, "BLOCK_NODES": block}.items():
        monkeypatch.setattr(attention, name, value)
    model = tiny_model(architecture)
    samples = scored(model, overlapping_rows())
    found, batch = fast_gradient(Policy(model), samples)
    assert [pack.shape for pack in batch.packs] == ["tree"]
    assert attention.block_attention(batch.packs[0], model.device, torch.float32)
    assert relative_error(found, reference_gradient(model, samples)) < 1e-5


def test_long_unshared_responses_take_packed_rows_with_the_same_gradient():
    model = tiny_model()
    rows = [(0, [2], torch.randint(8, (40 + 9 * n,)).tolist(), n - 1.5) for n in range(4)]
    samples = scored(model, rows)
    found, batch = fast_gradient(Policy(model), samples)
    assert [pack.shape for pack in batch.packs] == ["rows"]
    assert relative_error(found, reference_gradient(model, samples)) < 1e-5


def test_each_distinct_prefix_with_an_advantage_is_computed_once():
    model = tiny_model()
    samples = scored(model, overlapping_rows())
    inputs = [[*s.prompt_ids, *s.token_ids[:-1]] for s in samples if s.advantage]
    prefixes = {tuple(row[: end + 1]) for row in inputs for end in range(len(row))}
    _, batch = fast_gradient(Policy(model), samples)
    assert batch.sums["computed"] == len(prefixes)


def test_with_kl_zero_advantages_have_a_gradient_too():
    model, first = tiny_model(), tiny_model(seed=1)
    samples = scored(model, overlapping_rows())
    found, batch = fast_gradient(Policy(model), samples, 40, {"update.kl": 0.3}, first)
    assert len(batch.samples) == len(samples)
    assert relative_error(found, reference_gradient(model, samples, 1.0, first, 0.3)) < 1e-5


@pytest.mark.parametrize("algorithm", ["grpo", "dapo", "dr_grpo", "rloo"])
def test_micro_batches_of_one_two_and_five_samples_give_one_gradient(algorithm):
    model = tiny_model("sliding")  # plain rows, so the budget counts whole samples
    rows = [(0, [2] * (9 - n), [3, 4, 5, 6, 7][:n], n - 2.5) for n in range(1, 6)]
    policy, samples = Policy(model), scored(model, rows)
    results = [fast_gradient(policy, samples, 8 * n, {"algorithm": algorithm}) for n in (1, 2, 5)]
    assert [len(batch.packs) for _, batch in results] == [5, 3, 1]
    assert all(relative_error(found, results[0][0]) < 1e-5 for found, _ in results)


def test_mismatch_weights_scale_each_token_and_stop_at_two():
    model = tiny_model()
    (sample,) = scored(model, [(0, [2, 3], [4, 5, 6], 1.0)])
    ratios = torch.tensor([0.5, 1.5, 9.0])
    sample.sampler_logprobs[:] = (torch.tensor(sample.sampler_logprobs) - ratios.log()).tolist()
    found, _ = fast_gradient(Policy(model), [sample], mismatch_weights=True)
    (-(torch.tensor([0.5, 1.5, 2.0]) * plain_logprobs(model, [sample])[0]).mean()).backward()
    assert relative_error(found, gradient(model)) < 1e-5


def test_the_stop_token_is_trained_on_when_it_is_also_the_pad_token():
    model = tiny_model(pad_token_id=0, tie_word_embeddings=False)
    samples = scored(model, [(0, [2, 3], [0], 1.0), (0, [2, 3], [4, 5, 6, 0], 0.0)])
    found, batch = fast_gradient(Policy(model), samples)
    assert batch.objective.tokens == 5
    assert relative_error(found, reference_gradient(model, samples)) < 1e-5


def test_the_head_never_sees_more_rows_than_a_chunk():
    model = tiny_model()
    policy, samples, seen = Policy(model), scored(model, overlapping_rows()), []
    policy.head_chunk = 4
    policy.head.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    fast_gradient(policy, samples)
    assert max(seen) == 4
