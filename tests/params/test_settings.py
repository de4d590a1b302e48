from pathlib import Path

import pytest

from rlvr.flows.run.scaffold import TEMPLATES
from rlvr.stages.errors import UserError
from rlvr.stages.params.cautions import cautions
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.load import edit_params, load_params, read_yaml
from rlvr.stages.params.presets import PRESETS
from rlvr.stages.params.settings import Params
from support.reference import settings


def test_params_yaml_spells_out_every_key_at_its_default():
    assert flatten(read_yaml(TEMPLATES / "params.yaml")) == flatten(
        Params().model_dump(mode="json")
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"update.learning_rat": 1},
            "unknown key update.learning_rat. Did you mean update.learning_rate",
        ),
        ({"rollout.learning_rate": 1}, "Did you mean update.learning_rate"),
        ({"advantage.hadw.ancor": "fixed"}, "Did you mean advantage.hadw.anchor"),
        ({"rollout.group_size": 1}, "rollout.group_size is 1: must be at least 2"),
        ({"rollout.top_p": 0.9}, "whole distribution"),
        ({"rollout.top_k": 50}, "whole distribution"),
        ({"rollout.temperature": 0}, "rollout.temperature is 0"),
        ({"update.learning_rate": float("nan")}, "update.learning_rate is nan"),
        ({"algorithm": "ppo"}, "must be one of grpo, dr_grpo"),
        ({"update.minibatches": 9}, "only 8 groups"),
        ({"evaluate.sets": {"aime": {}}}, "evaluate.sets.aime is not an eval set"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        settings(changes)


@pytest.mark.parametrize("spelling", ["1e-6", "1.0e-6", "0.000001"])
def test_every_spelling_of_a_number_is_that_number(tmp_path, spelling):
    (tmp_path / "params.yaml").write_text(f"update:\n  learning_rate: {spelling}\n")
    assert load_params(tmp_path / "params.yaml").update.learning_rate == 1e-6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2.*duplicate key"),
        (b"seed: 1\nmodel:\n\tname: x\n", "line 3"),
        (b"", "holds no settings"),
        (b"seed: 1 # caf\xe9\n", "not valid YAML"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    (tmp_path / "params.yaml").write_bytes(text)
    with pytest.raises(UserError, match=message):
        load_params(tmp_path / "params.yaml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "params.yaml").write_bytes(b"\xef\xbb\xbfseed: 3\r\nrollout:\r\n  prompts: 2\r\n")
    assert load_params(tmp_path / "params.yaml") == settings({"seed": 3, "rollout.prompts": 2})


def test_editing_keeps_comments_and_refuses_to_break_the_file(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("seed: 0  # mine\nupdate:\n  clip: null\n  kl: 0.0\n")
    edit_params(path, {"update": {"kl": 0.5}})
    with pytest.raises(UserError, match="seed is -1"):
        edit_params(path, {"seed": -1})
    assert path.read_text() == "seed: 0  # mine\nupdate:\n  clip: null\n  kl: 0.5\n"


def test_a_missing_file_says_how_to_get_one():
    with pytest.raises(UserError, match="rlvr init"):
        load_params(Path("nowhere/params.yaml"))


def test_each_part_of_a_preset_can_be_overridden():
    changes = {"algorithm": "dapo", "update.clip_high": 0.5, "advantage.dynamic_sampling": False}
    assert settings(changes).method == PRESETS["dapo"]._replace(
        clip_high=0.5, dynamic_sampling=False
    )


def test_a_ratio_variant_with_one_step_gets_a_caution():
    assert "update.minibatches" in cautions(settings({"algorithm": "tic"}))[0]
    assert cautions(settings({"algorithm": "tic", "update.minibatches": 2})) == []
    assert cautions(settings()) == []
