import pytest
import torch
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from rlvr.stages.errors import UserError
from rlvr.stages.policy.attention import tree_mask
from rlvr.stages.policy.loading import load_policy
from rlvr.stages.policy.logprobs import pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import fill, pack
from support.batches import sample_of
from support.tiny import save_tiny_model, tiny_model

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12)


@examples(derandomize=True, deadline=None, database=None)
@given(SEQUENCES, st.integers(1, 40), st.sampled_from([None, 0.0, 0.3]))
def test_packs_hold_every_sequence_once_and_keep_to_the_budget(sequences, budget, pair_cost):
    packs = pack(sequences, budget, pair_cost)
    assert sorted(member for each in packs for member in each.members) == [*range(len(sequences))]
    for each in packs:
        assert each.computed <= budget or len(each.members) == 1
        for member, path in zip(each.members, each.paths, strict=True):
            assert [each.tokens[node] for node in path] == sequences[member]
            assert [each.positions[node] for node in path] == [*range(len(path))]


@examples(derandomize=True, deadline=None, database=None)
@given(SEQUENCES)
def test_a_node_sees_its_ancestors_and_nothing_else(sequences):
    (tree,) = fill("tree", sorted(sequences), [*range(len(sequences))], 1000)
    visible = tree_mask(tree, torch.device("cpu")) == 0
    for path in tree.paths:
        for depth, node in enumerate(path):
            assert visible[node].nonzero()[:, 0].tolist() == path[: depth + 1].tolist()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "sliding"])
def test_a_sample_scores_the_same_alone_and_beside_a_long_one(architecture):
    policy = Policy(tiny_model(architecture))
    short, long = sample_of(0, [2, 3], [4, 5], [], 1), sample_of(1, [2, 3] * 20, [6] * 30, [], 1)

    def score(samples):
        (packed,) = pack_responses(policy, samples, 1024)
        return response_logprobs(policy, packed, samples, 1.0)[packed.members.index(0), :2]

    assert (score([short]) - score([short, long])).abs().max() < 1e-5


def test_a_model_whose_logits_cannot_be_reproduced_is_refused():
    model = tiny_model()
    model.register_forward_hook(lambda _, __, output: output.logits.mul_(3) is None or output)
    with pytest.raises(UserError, match="LlamaForCausalLM is not supported"):
        Policy(model)


def test_truncated_weights_are_named(tmp_path):
    file = save_tiny_model(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(UserError, match="does not load as a causal language model"):
        load_policy(tmp_path, torch.device("cpu"), torch.float32)
