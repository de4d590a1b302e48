"""From what is typed into the form to a run's settings."""

import pytest

from rlvr.flows.services.experiments import plan_experiment
from rlvr.flows.services.serve.form import COMMON, Settings, assignments
from rlvr.stages.errors import UserError
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.load import parse_params, read_assignment
from rlvr.stages.params.settings import Params
from support.tiny import write_tiny_problems
from support.workspaces import contents

PROMPT = "Be brief: box it, # always.\n"


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()


def planned(workspace, settings):
    return plan_experiment(workspace, assignments(settings), [])


def test_every_setting_of_one_value_has_a_field():
    common, every, *_ = Settings.__metadata__[0].json_schema["anyOf"]
    defaults = flatten(Params().model_dump(mode="json"))
    assert every["properties"].keys() == {
        k for k, v in defaults.items() if not isinstance(v, dict | list)
    }
    assert {each["type"] for each in every["properties"].values()} == {"string", "integer"}
    assert tuple(common["properties"]) == COMMON
    assert "(true or false)" in every["properties"]["advantage.hadw.enabled"]["description"]


def test_fields_lines_and_json_give_one_experiment_and_leave_the_workspace_alone(workspace):
    before = contents(workspace, "*.*")
    fields = {"update.learning_rate": " 1e-5\n", "advantage.hadw.enabled": "False", "seed": 3}
    fields |= {"data.system_prompt": PROMPT, "algorithm": "", "update.kl": None}
    lines = ["update.learning_rate = 0.00001", "", "advantage.hadw.enabled=false", "seed=3"]
    lines.append('data.system_prompt="Be brief: box it, # always.\\n"')
    nested = {"update": {"learning_rate": 1e-5}, "advantage": {"hadw": {"enabled": False}}}
    nested |= {"seed": 3, "data": {"system_prompt": PROMPT}}
    first, *others = (planned(workspace, each) for each in (fields, lines, nested))
    assert others == [first, first]
    params = parse_params(first.settings, "")
    assert (params.update.learning_rate, params.variant, params.seed) == (1e-5, "grpo", 3)
    assert (params.data.system_prompt, params.train.iterations) == (PROMPT, 3)
    assert contents(workspace, "*.*") == before


def test_within_a_section_of_json_null_and_text_are_values():
    given = {"data": {"system_prompt": "", "eval_limit": None}, "model": {"revision": "1234567"}}
    assert dict(map(read_assignment, assignments(given))) == flatten(given)


def test_an_experiment_is_new_only_if_something_changed(workspace):
    assert planned(workspace, {}) is planned(workspace, {"train.iterations": 3}) is None
    first = planned(workspace, {"seed": 1}).name
    assert planned(workspace, {"seed": 1}).name == first
    write_tiny_problems(workspace / "problems.jsonl", count=20)
    assert planned(workspace, {"seed": 1}).name != first


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"update.learning_rate": "0,001"}, "update.learning_rate is '0,001'"),
        ({"update": {"lr": 1}}, "unknown key update.lr. Did you mean"),
        ({"rollout.prompts": 2, "update.minibatches": 4}, "only 2 groups"),
        ({"data.train": "absent.jsonl"}, "absent.jsonl"),
        ({"algorithm": "ppo"}, "must be one of grpo"),
        (["seed 3"], "Write key=value"),
        (["seed.x=3"], "seed is a value"),
        (["data.system_prompt=2025-13-01"], "Put text in quotes"),
        (["seed={[[1]]: 2}"], "not a YAML value"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(workspace, settings, message):
    with pytest.raises(UserError, match=message):
        planned(workspace, settings)
