import re
from pathlib import Path

import pytest
import torch

from rlvr.flows.run.scaffold import create_workspace, recipes
from rlvr.stages.errors import UserError
from rlvr.stages.params.cautions import cautions
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.load import load_params, read_yaml
from rlvr.stages.policy.devices import MICRO_BATCH_TOKENS
from rlvr.stages.prepare.sources import BENCHMARKS
from rlvr.stages.worker import memory
from support.real_sizes import config_of
from support.reference import settings

DOCS = (Path(__file__).parent.parent / "docs" / "evaluation.md").read_text()


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_makes_a_workspace_whose_settings_hold(name, tmp_path):
    create_workspace(tmp_path, name)
    params = load_params(tmp_path / "params.yaml")
    written, held = (tmp_path / "params.yaml").read_text(), flatten(params.model_dump())
    assert all(held[key] == value for key, value in flatten(read_yaml(recipes()[name])).items())
    assert written.startswith(recipes()[name].read_text().partition("\n")[0])
    for source in as_sources([params.data.train, *params.data.eval.values()]):
        assert source.path in BENCHMARKS or f"-fLo {source.path} https://" in written
    assert cautions(params) == []


def test_the_docs_list_every_recipe_and_short_name():
    listed = set(re.findall(r"^\| `([\w-]+)` \|", DOCS, re.MULTILINE))
    assert recipes().keys() >= {"gsm8k", "mbpp", "lora", "hadw-paper", "tic-paper"}
    assert listed >= {*recipes(), *BENCHMARKS}


def shortfalls(params, count, kind, room):
    """By the project's own calculation, for the longest samples."""
    dtype = torch.bfloat16 if kind == "GPU" else torch.float32
    if kind == "CPU":
        params = params.changed("compute", micro_batch_tokens=MICRO_BATCH_TOKENS["cpu"])
    needs = memory.footprint(config_of(params.model.name), params, dtype, params.cluster.workers)
    memory.refuse_if_too_large(needs, room, params, training=True, vllm_on_gpu=kind == "GPU")
    share, offload = params.compute.vllm_memory * room, params.compute.offload
    limits = {
        "workers": params.cluster.workers == count,
        "update": memory.update_peak(needs, room, offload) <= memory.USABLE * room,
    }
    if kind == "GPU":
        limits["engine"] = (
            memory.engine_bytes(needs, memory.tensor_parallel(needs, room, params)) <= share
        )
        limits["both"] = (
            needs.offloaded if offload else needs.resting
        ) + share <= memory.USABLE * room
    return [name for name, holds in limits.items() if not holds]


def recipe_and_hardware(name):
    pattern = r"^# Hardware: (\d+) (GPU|CPU)s? \w+ (\d+) GB"
    count, kind, size = re.search(pattern, recipes()[name].read_text(), re.MULTILINE).groups()
    return settings(flatten(read_yaml(recipes()[name]))), int(count), kind, int(size) * 10**9


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_fits_the_hardware_that_it_names(name):
    assert shortfalls(*recipe_and_hardware(name)) == []


def test_the_calculation_finds_what_does_not_fit():
    paper, _, *gpu = recipe_and_hardware("hadw-paper")
    with pytest.raises(UserError, match="the trainer, beside vLLM"):
        shortfalls(paper.changed("cluster", workers=1), 1, *gpu)
    large, *cluster = recipe_and_hardware("large")
    assert shortfalls(large.changed("compute", offload=False, vllm_memory=0.3), *cluster) == [
        "update",
        "both",
    ]
    with pytest.raises(UserError, match=r"vLLM's copy.*vllm_tensor_parallel"):
        shortfalls(large.changed("compute", vllm_tensor_parallel=1), *cluster)


@pytest.mark.parametrize(("name", "split"), [("hadw-paper", 1), ("large", 4)])
def test_vllm_is_split_only_as_far_as_its_weights_need(name, split):
    params, count, _, room = recipe_and_hardware(name)
    needs = memory.footprint(config_of(params.model.name), params, torch.bfloat16, count)
    assert memory.tensor_parallel(needs, room, params) == split
