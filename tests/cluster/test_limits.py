"""Dividing the work, and refusing what cannot fit. Nothing here starts Ray."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from rlvr.stages.artifacts.checkpoints import OPTIMISER
from rlvr.stages.errors import UserError
from rlvr.stages.update.batch import split_by_tokens
from rlvr.stages.worker import local
from rlvr.stages.worker.local import Worker
from rlvr.stages.worker.memory import footprint, refuse_if_too_large
from rlvr.stages.worker.start import start_worker
from support.batches import learn, sample_of
from support.reference import overlapping_rows, scored, settings
from support.tiny import tiny_model
from support.workspaces import contents


def saved_after_a_step(base, folder, changes=None):
    worker, samples = Worker(settings(changes), base), scored(tiny_model(), overlapping_rows())
    learn(worker, samples)
    worker.save(folder)
    return worker


@pytest.mark.parametrize(
    ("lengths", "parts", "expected"),
    [
        ([90, 10, 20, 30, 30], 2, [[90], [10, 20, 30, 30]]),
        ([5] * 6, 3, [[5, 5]] * 3),
        ([7], 3, [[], [7], []]),
        ([], 2, [[], []]),
    ],
)
def test_workers_get_equal_tokens_not_equal_samples(lengths, parts, expected):
    samples = [sample_of(0, [2], [3] * (length - 1), [], 1.0) for length in lengths]
    runs = split_by_tokens(samples, parts)
    assert [[1 + len(each.token_ids) for each in run] for run in runs] == expected


def test_the_moments_of_twelve_workers_some_with_no_rows_are_read_whole(
    tiny_model_folder, tmp_path
):
    saved_after_a_step(tiny_model_folder, tmp_path / "one")
    (file,) = (shutil.copytree(tmp_path / "one", tmp_path / "many") / OPTIMISER).iterdir()
    moments = {key: tensor.clone() for key, tensor in load_file(file).items()}
    file.unlink()
    for rank in range(12):
        shard = {
            key: tensor[rank * (rows := -(-len(tensor) // 12)) :][:rows] if tensor.ndim else tensor
            for key, tensor in moments.items()
        }
        save_file(shard, file.with_name(f"{rank + 1:04}-of-0012.safetensors"))
    Worker(settings(), tiny_model_folder, tmp_path / "many").save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "one")


@pytest.mark.parametrize("rank", [0, 4])
def test_the_size_of_a_checkpoint_is_known_beforehand(tiny_model_folder, tmp_path, rank):
    worker = saved_after_a_step(tiny_model_folder, tmp_path, {"model.lora.rank": rank})
    stored = [each for file in tmp_path.rglob("*.safetensors") for each in load_file(file).values()]
    assert worker.checkpoint_bytes() == sum(each.nbytes for each in stored if each.ndim)


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(
    tiny_model_folder, tmp_path
):
    config = json.loads((tiny_model_folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"intermediate_size": 2**36}))
    with pytest.raises(UserError, match="cannot fit: loading it takes at least"):
        Worker(settings(), tmp_path)


def test_a_model_too_large_to_train_can_be_sampled_or_given_adapters(
    tiny_model_folder, monkeypatch
):
    monkeypatch.setattr(local, "capacity", lambda _: 8 * tiny_model().num_parameters())
    with pytest.raises(UserError, match=r"training it.*cluster\.workers.*model\.lora\.rank"):
        start_worker(settings(), tiny_model_folder, training=True)
    start_worker(settings(), tiny_model_folder)
    start_worker(settings({"model.lora.rank": 1}), tiny_model_folder, training=True)


@pytest.mark.parametrize(
    ("changes", "refusal", "cure"),
    [
        ({}, "Set compute.offload", {"compute.offload": True}),
        ({"compute.vllm_memory": 0.05}, "Raise compute.vllm_memory", {"compute.vllm_memory": 0.2}),
    ],
)
def test_vllm_and_the_trainer_have_to_fit_one_gpu_together(changes, refusal, cure):
    model = tiny_model()

    def check(params):
        needs = footprint(model.config, params, torch.bfloat16, workers=1)
        room = 17 * model.num_parameters()
        refuse_if_too_large(needs, room, params, training=True, vllm_on_gpu=True)

    with pytest.raises(UserError, match=refusal):
        check(settings(changes))
    check(settings(changes | cure))


def test_without_ray_the_extra_is_named(tiny_model_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"add the \[ray\] extra"):
        start_worker(settings({"cluster.workers": 2}), tiny_model_folder)
