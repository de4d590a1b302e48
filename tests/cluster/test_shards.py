"""Two workers that each load their shard, against one worker. One pair of processes runs all."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from rlvr.stages.artifacts.checkpoints import OPTIMISER, POLICY
from rlvr.stages.worker.local import Worker
from support.families import save_family
from support.reference import relative_error
from support.shards import CASES, run_pair, train_case
from support.tiny import save_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for case, (family, _) in CASES.items():
        if family:
            save_family(folder / case / "base", family)
        else:
            stored_twice(save_tiny_model(folder / case / "base", vocab_size=9))
    run_pair(folder)
    return folder


def stored_twice(base):
    """As Qwen3's small models store their tied head."""
    weights = load_file(base / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    save_file({name: each.clone() for name, each in weights.items()}, base / "model.safetensors")


def gradient_in(checkpoint):
    shards = [load_file(file) for file in sorted((checkpoint / OPTIMISER).iterdir())]
    names = [name for name in sorted(shards[0]) if name.endswith("/exp_avg")]
    return torch.cat([shard[name].flatten() for name in names for shard in shards])


@pytest.mark.parametrize("case", CASES)
def test_two_workers_have_the_gradient_and_publish_the_weights_of_one(folder, case):
    one, two = folder / case / "one", folder / case / "two"
    train_case(Worker, case, folder, one)
    in_bf16 = CASES[case][1].get("model.precision") == "bf16"
    assert relative_error(gradient_in(two), gradient_in(one)) < (0.05 if in_bf16 else 1e-4)
    expected, found = (load_file(each / POLICY / "model.safetensors") for each in (one, two))
    assert found.keys() == expected.keys()
    assert all(torch.allclose(found[name], expected[name], atol=1e-4) for name in expected)
    assert {weight.dtype for weight in found.values()} == {torch.float32}
    configs = [json.loads((each / POLICY / "config.json").read_text()) for each in (one, two)]
    assert configs[0] == configs[1]
    assert json.loads((two / "metrics.json").read_text())["mismatch"] < (0.03 if in_bf16 else 1e-4)
