"""Episodes and stop strings on the torch engine, and the gradient that follows from them."""

from contextlib import closing

import numpy as np
import pytest
import torch

from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.stop_strings import StopStrings
from rlvr.stages.update.batch import TrainingBatch
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.worker.local import Worker
from support.batches import token_lists
from support.episodes import (
    TALKER,
    TALKING,
    chat_tokenizer,
    check_stop_strings,
    environments_for,
    largest_gap,
    play,
    problems_for,
    save_chat_model,
)
from support.reference import gradient, plain_logprobs, relative_error, settings
from support.tiny import save_tiny_model

PROMPTS = ["a", "What is 3 + 4?", "a longer question than those"]


@pytest.fixture(scope="module", params=["qwen3", "llama3_1"])
def talk(request, tmp_path_factory):
    """Returns a function that gives a new worker and the episodes that it plays."""
    folder, tokenizer = tmp_path_factory.mktemp("talk"), chat_tokenizer(request.param)
    changes = TALKING | {"rollout.temperature": 0.8, "rollout.engine": "torch"}

    def run(architecture="qwen3", before=lambda worker: None, prompts=PROMPTS, size=5, **compute):
        model = save_chat_model(folder / architecture, request.param, architecture)
        worker = Worker(environments.params.changed("compute", **compute), model)
        before(worker)
        problems = problems_for(environments.params, tokenizer, prompts)
        return worker, play(environments, worker, problems, size)

    with environments_for(folder, changes, talker=TALKER) as environments:
        yield run


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "sliding"])
def test_stored_logprobs_are_those_of_a_plain_pass_over_the_stored_ids(talk, architecture):
    worker, batch = talk(architecture, size=3, micro_batch_tokens=100)
    assert {2, 3, 4} <= {*batch["turns"]}
    own = np.concatenate([row.token_ids[row.loss_mask] for row in batch])
    assert 0 < (own == worker.tokenizer.eos_token_id).sum() < sum(batch["turns"])
    assert largest_gap(worker.policy.model, batch, 0.8) < 1e-4


def counting(counts):
    def watch(worker):
        embedding = worker.policy.model.get_input_embeddings()
        embedding.register_forward_hook(lambda _, given, __: counts.append(given[0].numel()))

    return watch


def test_no_token_is_computed_twice_while_the_history_has_room_and_none_is_wrong_when_not(talk):
    roomy, tight = [], []
    worker, batch = talk(before=counting(roomy))
    prompts = sum(len(row.prompt_ids) for row in batch if row.sample == 0)
    assert sum(roomy) <= prompts + sum(len(row.token_ids) - 1 for row in batch)
    _, again = talk(before=counting(tight), sampling_tokens=900)
    assert sum(tight) > sum(roomy) and token_lists(again) == token_lists(batch)
    assert largest_gap(worker.policy.model, again, 0.8) < 1e-4


def test_samples_that_agree_share_their_later_turns_too(talk):
    def greedy(worker):
        advance = worker.advance
        worker.advance = lambda turns, playing, _: advance(turns, playing, 0.0)
        counting(counts)(worker)

    counts = []
    _, (row, *others) = talk(before=greedy, prompts=["a"])
    assert token_lists(others) == 4 * token_lists([row])
    assert sum(counts) == len(row.prompt_ids) + len(row.token_ids) - 1


@pytest.mark.parametrize("algorithm", ["grpo", "dapo", "gspo", "tic", "scalerl"])
def test_the_gradient_on_the_prefix_tree_counts_only_the_policys_tokens(talk, algorithm):
    worker, batch = talk(size=3)
    model, advantages = worker.policy.model, np.random.default_rng(0).normal(size=len(batch))
    samples = TrainingBatch(batch, dict(enumerate(advantages))).samples()
    params = settings({"algorithm": algorithm, "rollout.temperature": 0.8})
    step = Minibatch(Policy(model), samples, params, 4096)
    step.backward()
    found, lengths = gradient(model), [each.length for each in samples]
    by_group = [sum(lengths[n // 3 * 3 :][:3]) for n in range(9)]
    denominators = {
        "response_mean": [9 * length for length in lengths],
        "max_tokens": [9 * params.rollout.max_tokens] * 9,
        "tokens": [sum(lengths)] * 9,
        "prompt_mean": [3 * tokens for tokens in by_group],
    }[params.method.normaliser]
    rows = zip(samples, plain_logprobs(model, samples, 0.8), denominators, strict=True)
    sum(-s.advantage * each[torch.tensor(s.loss_mask)].sum() / d for s, each, d in rows).backward()
    assert {pack.shape for pack in step.packs} <= {"tree", "rows"}
    assert relative_error(found, gradient(model)) < 1e-5
    assert step.sums["compared"] == sum(lengths) and step.sums["mismatch"] < 1e-2


def test_an_episode_with_no_tokens_is_no_probe_sample(talk):
    worker, batch = talk(prompts=["x" * 2000, "a", "b"], size=2)
    probes = TrainingBatch(batch, {}).probe_samples()
    assert batch["length"][0] == 0 and all(each.length for each in probes)
    assert worker.update(TrainingBatch(batch, {}))["mismatch"] < 1e-4


def test_a_stop_string_ends_the_turn_with_the_token_that_completes_it(tmp_path):
    folder = save_tiny_model(tmp_path, merges=[("1", "2")], vocab_size=9)
    with closing(Worker(settings({"rollout.engine": "torch"}), folder)) as worker:
        check_stop_strings(worker)


@pytest.mark.parametrize(("text", "stop", "end"), [("añb", "ñ", 3), ("a€ €", "€ €", 8)])
def test_a_stop_string_may_have_characters_that_span_tokens(text, stop, end):
    tokenizer = chat_tokenizer(None)
    ids, strings = tokenizer.encode(text), StopStrings(tokenizer)
    assert next(n for n in range(1, 9) if strings.end(ids[:n], (stop,))) == end
