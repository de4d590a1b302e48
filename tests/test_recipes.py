import re
from pathlib import Path

import pytest

from rlvr.flows.run.scaffold import create_workspace, recipes
from rlvr.stages.params.cautions import cautions
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.load import flatten, load_params, read_yaml
from rlvr.stages.prepare.sources import BENCHMARKS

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
