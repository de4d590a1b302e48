import json
import shutil

import pytest

from rlvr.flows.run import software, stamps
from rlvr.flows.run.spec import Spec
from rlvr.stages.errors import UserError
from support.tiny import save_tiny_model
from support.workspaces import configure, tiny_workspace


@pytest.fixture
def workspace(tmp_path, tiny_model_folder):
    (tmp_path / "reward.py").write_text("import weights\ndef bonus(response, row): return 0\n")
    (tmp_path / "weights.py").write_text("BONUS = 1\n")
    changes = {"verify.rewards": {"bonus": {"function": "reward.py:bonus"}}}
    return tiny_workspace(tmp_path, tiny_model_folder, changes)


def changed_by(workspace, action):
    before = Spec(workspace).stamps
    action()
    after = Spec(workspace).stamps
    return {stage for stage in software.CODE if before[stage] != after[stage]}


def append(path, text):
    return lambda: path.write_text(path.read_text() + text)


@pytest.mark.parametrize("file", ["reward.py", "weights.py"])
def test_editing_a_reward_or_what_it_imports_reruns_what_scores(workspace, file):
    assert changed_by(workspace, append(workspace / file, "X = 2\n")) == {
        "verify",
        "train",
        "evaluate",
    }


def test_new_data_reruns_prepare(workspace):
    row = '{"problem": "2+2+2=", "answer": "1"}\n'
    assert changed_by(workspace, append(workspace / "problems.jsonl", row)) == {"prepare"}


def test_new_weights_rerun_what_uses_the_model(workspace):
    changed = changed_by(workspace, lambda: save_tiny_model(workspace / "model", seed=1))
    assert changed == {"prepare", "rollout", "train", "evaluate"}


def test_a_new_verifier_library_spares_the_pilots_rollouts(workspace, monkeypatch):
    real = software.metadata.version

    def upgrade():
        monkeypatch.setattr(
            software.metadata, "version", lambda n: real(n) + "1" * (n == "math-verify")
        )

    assert changed_by(workspace, upgrade) == {"prepare", "verify", "train", "evaluate"}


def test_code_counts_by_stage_and_bytecode_not_at_all(workspace, tmp_path_factory, monkeypatch):
    package = shutil.copytree(software.PACKAGE, tmp_path_factory.mktemp("code") / "rlvr")
    monkeypatch.setattr(software, "PACKAGE", package)

    def compile_something():
        for folder in (workspace, package / "stages/rollout"):
            (folder / "__pycache__").mkdir(exist_ok=True)
            (folder / "__pycache__/reward.cpython-311.pyc").write_bytes(b"new")

    assert changed_by(workspace, compile_something) == set()
    assert changed_by(workspace, append(package / "stages/update/loss.py", "\n")) == {"train"}


def test_a_recorded_hub_commit_holds_until_the_settings_change(workspace, monkeypatch):
    commits = iter(["first", "second"])
    monkeypatch.setattr(stamps, "hub_revision", lambda name, revision: next(commits))
    configure(workspace, {"model.name": "someone/model"})
    (workspace / "stamps.json").write_text(json.dumps({"format": 1} | Spec(workspace).stamps))
    assert Spec(workspace).stamps["train"]["model"] == "someone/model@first"
    configure(workspace, {"model.revision": "v2"})
    assert Spec(workspace).stamps["train"]["model"] == "someone/model@second"


def test_what_vllm_made_stays_up_to_date_on_a_machine_without_it(workspace, monkeypatch):
    configure(workspace, {"rollout.engine": "auto"})
    with monkeypatch.context() as gpu_host:
        gpu_host.setattr(software, "choose_engine", lambda *_: "vllm")
        gpu_host.setattr(software, "vllm_version", lambda: "vllm 0.32.0")
        there = Spec(workspace).stamps
    assert Spec(workspace).stamps != there
    (workspace / "stamps.json").write_text(json.dumps({"format": 1} | there))
    assert Spec(workspace).stamps == there


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.train": "absent.jsonl"}, "absent.jsonl does not exist"),
        ({"data.eval": {"test": "absent.csv"}}, "absent.csv does not exist"),
        ({"model.name": "./absent"}, "model.name.*no config.json"),
        ({"verify.verifier": "absent.py:f"}, "there is no file"),
        ({"advantage.function": "reward.py"}, "file.py:function"),
        ({"advantage.function": "reward.py:absent"}, "defines no absent"),
    ],
)
def test_what_the_settings_name_must_exist(workspace, changes, message):
    configure(workspace, changes)
    with pytest.raises(UserError, match=message):
        Spec(workspace)
