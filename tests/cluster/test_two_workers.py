"""Two CPU workers on a real local Ray, against one worker."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch
from safetensors.torch import load_file

from rlvr.flows.services.lifetime import is_alive
from rlvr.stages.artifacts.checkpoints import OPTIMISER, POLICY
from rlvr.stages.errors import UserError
from rlvr.stages.rollout.engine import Request
from rlvr.stages.update.batch import TrainingBatch
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker.network import ONE_HOST
from rlvr.stages.worker.ray_session import ON_LOOPBACK, ray_session
from rlvr.stages.worker.start import start_worker
from support.batches import learn, sample_of, token_lists
from support.episodes import save_chat_model, talk_with
from support.flows import prepare
from support.processes import survivors
from support.reference import overlapping_rows, relative_error, scored, settings
from support.tiny import save_tiny_model, tiny_model
from support.workspaces import command, contents, train_here

pytestmark = pytest.mark.slow
COMMON = {
    "rollout.engine": "torch",
    "compute.device": "cpu",
    "compute.micro_batch_tokens": 24,
    "update.learning_rate": 1e-3,
}
ODD = {"intermediate_size": 47}
"""So that the workers' shards differ in size."""
REQUESTS = [Request([2, 6] * (1 + seed // 5) + [3, 7], seed) for seed in range(15)]


@pytest.fixture(scope="module", autouse=True)
def _ray(prefect):  # the server first, since its variables have to outlast `patch.dict`
    # The variables keep even the workers of a run that names an address on loopback.
    with patch.dict(os.environ, ONE_HOST), ray_session(settings(COMMON | {"cluster.workers": 2})):
        yield


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("base"), **ODD)


def started(workers, base, changes=None, checkpoint=None, version=0):
    params = settings(COMMON | {"cluster.workers": workers} | (changes or {}))
    return closing(
        start_worker(
            params, base, checkpoint, version, code=UserCode(Path(__file__).parents[2] / "examples")
        )
    )


def is_actor(process):
    return is_alive(process) and "ray::Actor" in " ".join(process.cmdline())


def equal_samples(one, two, requests=REQUESTS):
    expected, found = one.sample(requests, 6, 1.0), two.sample(requests, 6, 1.0)
    assert token_lists(found) == token_lists(expected)
    for mine, theirs in zip(found, expected, strict=True):
        assert mine.logprobs == pytest.approx(theirs.logprobs, abs=1e-5)
        assert two.decode(mine) == one.decode(theirs)
    return as_samples(requests, expected)


def as_samples(requests, completions):
    return [
        sample_of(n // 5, request.prompt_ids, each.token_ids, each.logprobs, n % 4 - 1.0)
        for n, (request, each) in enumerate(zip(requests, completions, strict=True))
    ]


def equal_updates(one, two, samples, probe=None, ignored=()):
    expected, found = (learn(worker, samples, probe) for worker in (one, two))
    del expected["tokens_computed"], found["tokens_computed"]  # a split shares fewer prefixes
    for name in ignored:
        del found[name]
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
    return found


def first_moment(worker, folder):
    """Adam's running mean of the gradients: after one step, a tenth of the gradient."""
    worker.save(folder)
    shards = [load_file(file) for file in sorted((folder / OPTIMISER).iterdir())]
    names = [name for name in sorted(shards[0]) if name.endswith("/exp_avg")]
    return torch.cat([shard[name].flatten() for name in names for shard in shards])


def moment_error(one, two, folder):
    return relative_error(first_moment(two, folder / "two"), first_moment(one, folder / "one"))


def test_two_workers_sample_and_train_as_one_does(base, tmp_path, subtests):
    own = {"update.loss": "losses/entropy_advantage.py:loss", "update.entropy_bonus": 0.1}
    changes = {"update.max_grad_norm": 1e9, "train.changes": [{"after": 3, "set": own}]}
    with started(1, base, changes) as one, started(2, base, changes) as two:
        with subtests.test("the samples and the gradient agree"):
            equal_samples(one, two)
            equal_updates(one, two, scored(tiny_model(**ODD), overlapping_rows()))
            assert moment_error(one, two, tmp_path / "1") < 1e-5
        with subtests.test("samples follow the update, also with one request for two workers"):
            equal_samples(one, two, REQUESTS[:1])
            samples = equal_samples(one, two)
        with subtests.test("a worker with no signal holds up nobody"):
            silent = [replace(sample, advantage=0.0) for sample in samples]
            assert equal_updates(one, two, silent)["steps"] == 0
            assert equal_updates(one, two, [samples[0], *silent[1:]])["steps"] == 1
            assert moment_error(one, two, tmp_path / "2") < 1e-5
        with subtests.test("a loss of the user's gets the entropy, and its metrics add up"):
            metrics = equal_updates(one, two, equal_samples(one, two))
            assert metrics["loss_bonus"] > 0 and metrics["policy_entropy"] > 0
            assert moment_error(one, two, tmp_path / "3") < 1e-5
        with subtests.test("one worker reads the checkpoint of two"):
            assert len(contents(tmp_path / "3/two" / OPTIMISER)) == 2
            with started(1, base, changes, tmp_path / "3/two", 4) as heir:
                found = first_moment(heir, tmp_path / "heir")
                assert torch.equal(found, first_moment(two, tmp_path / "again"))
                assert contents(tmp_path / "heir" / POLICY) == contents(tmp_path / "again" / POLICY)
                equal_updates(heir, two, equal_samples(heir, two))
        with subtests.test("a mistake found by the workers arrives as the message it is"):
            foreign = scored(tiny_model(seed=1), overlapping_rows())
            with pytest.raises(
                UserError, match=r"^The sampler's and the trainer's log-probs disagree"
            ):
                learn(two, foreign)


@pytest.mark.parametrize("rank", [0, 3], ids=["whole", "lora"])
def test_two_workers_continue_one_workers_run_with_every_option_on(base, tmp_path, rank):
    changes = {
        "model.lora.rank": rank,
        "algorithm": "dapo",
        "update.clip_high": 0.2,
        "update.kl": 0.1,
        "update.minibatches": 2,
        "update.epochs": 2,
        "update.max_grad_norm": 0.1,
        "update.importance_sampling": bool(rank),
        "compute.gradient_checkpointing": True,
    }
    with started(1, base, changes) as one:
        samples = as_samples(REQUESTS, one.sample(REQUESTS, 6, 1.0))
        learn(one, samples)
        one.save(tmp_path / "start")
        # GRPO as the user's loss, under dapo's normaliser, takes over from the preset.
        own = {"train.changes": [{"after": 1, "set": {"update.loss": "losses/grpo.py:loss"}}]}
        with started(2, base, changes | own, tmp_path / "start") as two:
            for ignored in ((), ["loss_ratio"]):
                metrics = equal_updates(one, two, equal_samples(one, two), ignored=ignored)
                assert metrics["steps"] == 4 and metrics["kl"] > 1e-4
            assert moment_error(one, two, tmp_path) < 1e-5
    expected, found = (
        load_file(tmp_path / name / POLICY / "model.safetensors") for name in ("one", "two")
    )
    assert found.keys() == expected.keys()
    assert all(relative_error(found[name], expected[name]) < 1e-5 for name in expected)


def test_bf16_keeps_fp32_shards_and_a_dead_worker_is_named(tmp_path, capfd):
    base = save_tiny_model(tmp_path / "base", "qwen3")
    changes = {"model.precision": "bf16"}
    with started(1, base, changes) as one, started(2, base, changes) as two:
        samples = as_samples(REQUESTS, two.sample(REQUESTS, 6, 1.0))
        for worker in (one, two):
            learn(worker, samples)
        assert moment_error(one, two, tmp_path) < 0.05
        actors = [p for p in psutil.Process().children(recursive=True) if is_actor(p)]
        actors[-1].kill()
        with pytest.raises(UserError, match=rf"\(pid {actors[-1].pid} on 127.0.0.1\) died"):
            learn(two, samples)
        assert len(actors) == 2 and survivors(actors) == []
    assert "Traceback" not in capfd.readouterr().err
    stored = load_file(tmp_path / "two" / POLICY / "model.safetensors")
    assert {weight.dtype for weight in stored.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"cluster.workers": 3}, "a CPU, but Ray has 2"), ({"compute.device": "cuda"}, "a GPU, but")],
)
def test_more_workers_than_ray_has_room_for_are_refused(base, changes, message):
    with pytest.raises(UserError, match=message):
        started(2, base, changes)


def test_two_workers_play_and_learn_from_the_episodes_of_one(tmp_path):
    model, found = save_chat_model(tmp_path / "model", "qwen3"), []
    for workers in (1, 2):
        with started(workers, model) as worker:
            batch = talk_with(worker, tmp_path)
            metrics = worker.update(TrainingBatch(batch, {n: n % 3 - 1.0 for n in range(12)}))
            found.append((token_lists(batch), metrics["grad_norm"]))
            assert metrics["mismatch"] < 1e-5
    assert found[1] == (found[0][0], pytest.approx(found[0][1], rel=1e-4))
    assert len((tmp_path / "steps.log").read_text()) == 2 * sum(batch["turns"])


def test_a_run_at_a_clusters_address_publishes_what_one_worker_does(
    forked_stages, plain_flows, new_workspace
):
    import ray

    lora = {"model.lora.rank": 4}
    cluster = {"cluster.workers": 2, "cluster.address": ray.get_runtime_context().gcs_address}
    alone, spread = train_here(new_workspace(lora)), new_workspace(lora | cluster)
    prepare(spread)
    command(spread, forked_stages, "rlvr train", **ON_LOOPBACK)
    for name in ("model.safetensors", "adapter/adapter_model.safetensors"):
        expected, found = (load_file(w / "artifacts/policy" / name) for w in (alone, spread))
        assert found.keys() == expected.keys()
        assert all(relative_error(found[key], expected[key]) < 1e-4 for key in expected)
    assert len(contents(spread / "artifacts/checkpoint" / OPTIMISER)) == 2
    assert not list((spread / ".rlvr/runs").glob(".workers-*"))
