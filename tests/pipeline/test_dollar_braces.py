"""`${` in a prompt, which DVC's `--set-param` takes for a variable."""

import pytest
from dvc.utils.hydra import apply_overrides

from rlvr.flows.compare.flow import compare
from rlvr.flows.services.overrides import interpolation_fault, overrides
from rlvr.stages.compare.variants import read_variants
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import read_yaml
from support.workspaces import command, configure

TEMPLATE = r"{prompt} Answer in ${\boxed{}}$."


@pytest.fixture
def params(tmp_path):
    (tmp_path / "params.yaml").write_text("seed: 0\ndata:\n  prompt_template: null\n")
    return tmp_path / "params.yaml"


def test_a_comparison_can_set_it(params):
    setting = f"data.prompt_template='{TEMPLATE}'"
    variant, _ = read_variants(["grpo", "grpo+hadw"], read_yaml(params), [setting])
    apply_overrides(params, list(overrides(read_yaml(params), variant.settings)))
    assert read_yaml(params)["data"]["prompt_template"] == TEMPLATE


def test_an_experiment_can_set_it_with_the_documented_backslash(params):
    apply_overrides(params, [r"data.prompt_template='{prompt} Answer in \${\boxed{}}$.'"])
    assert read_yaml(params)["data"]["prompt_template"] == TEMPLATE


def test_in_params_yaml_a_comparison_says_how_to_write_it(params):
    configure(params.parent, {"data.prompt_template": TEMPLATE})
    with pytest.raises(UserError, match=r"data\.prompt_template.*Write `\$\\boxed\{\}\$`"):
        compare.fn(params.parent, ["grpo", "grpo+hadw"], 1, [])


@pytest.mark.parametrize("advised", [r"{prompt} $\boxed{}$", r"{prompt} $ {\boxed{}}$"])
def test_what_the_message_advises_survives_an_override(params, advised):
    configure(params.parent, {"data.prompt_template": advised})
    assert interpolation_fault(read_yaml(params)) is None
    apply_overrides(params, ["seed=1"])
    assert read_yaml(params)["data"]["prompt_template"] == advised


@pytest.mark.slow
def test_the_pipeline_takes_it_and_warns_of_experiments(new_workspace, forked_stages):
    workspace = new_workspace({"data.prompt_template": TEMPLATE})
    output = command(workspace, "dvc", "repro", "prepare").stdout
    assert "warning: params.yaml has `${` in data.prompt_template" in output
    assert "train: 20 problems" in output
