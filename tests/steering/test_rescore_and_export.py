"""Reading a stored run anew: under other rewards, as chat rows, and as a model to share."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.samples import read_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.rescore.parting import Rescored, onset
from rlvr.stages.worker.local import Worker
from support.flows import prepare, whole_run
from support.steering import BRIEF, give, write_other_problems
from support.workspaces import command, configure, contents, heavy_imports

TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '<end>' if m.role == 'assistant' }}{% endfor %}"
)
HOSTILE = "\x1b[2J<script>"
OTHER = {"data.train": {"path": "other.jsonl", "prompt_template": " {prompt}"}}
SETTINGS = {
    "rollout.max_tokens": 12,
    "data.examples": [{"role": "user", "content": "0="}, {"role": "assistant", "content": "0"}],
    "verify.rewards": {"brief": {"function": "brief.py:brief", "weight": 0.5}},
    "train.changes": [{"after": 2, "set": OTHER | {"verify.rewards.brief.weight": 0.25}}],
}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(plain_flows, new_workspace):
    workspace, decode = new_workspace(SETTINGS), Worker.decode
    (workspace / "model/chat_template.jinja").write_text(TEMPLATE)
    (workspace / "brief.py").write_text(BRIEF)
    write_other_problems(workspace / "other.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Worker, "decode", lambda *given: decode(*given).replace("0", HOSTILE))
        return whole_run(workspace)


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace")


def stored(workspace, iteration):
    name = f"{iteration:04}.parquet"
    rewards, _ = read_rewards(workspace / "artifacts/rewards" / name)
    return list(zip(Batch(workspace / "artifacts/rollouts" / name), rewards, strict=True))


def with_gaps(means, seed):
    random = np.random.default_rng(seed)
    gaps = [random.exponential(mean, 16).tolist() for mean in means]
    return [Rescored(n, {}, each, None) for n, each in enumerate(gaps, 1)]


def test_the_onset_is_found_where_the_gap_grows_and_seldom_in_noise():
    hack = [0.1] * 30 + [0.2, 0.4, 0.8] + [1.6] * 10
    found = [onset(with_gaps(hack, seed)) for seed in range(100)]
    assert sum(each in range(30, 35) for each in found) >= 90
    assert sum(onset(with_gaps([0.1] * 43, seed)) is not None for seed in range(100)) <= 5
    assert onset(with_gaps([0] * 5 + [1] * 5, 0)) == 6 and onset(with_gaps([0] * 5, 0)) is None


@slow
def test_a_run_agrees_with_itself_under_each_iterations_own_settings_and_no_model_loads(workspace):
    shutil.rmtree(workspace / "model")
    said = command(workspace, "rlvr", "rescore", PYTHONPROFILEIMPORTTIME="1").stdout
    assert "The two agree on every sample" in said and not heavy_imports(said)


@slow
def test_another_reward_gives_both_curves_and_the_samples_and_changes_nothing(workspace):
    before = contents(workspace / "artifacts"), contents(workspace / ".rlvr/runs")
    (workspace / "long.py").write_text("def long(response, row):\n    return len(response)\n")
    said = give(workspace, "rescore", "verify.rewards.brief.function=long.py:long")
    rows = csv.DictReader((workspace / ".rlvr/rescore/curves.csv").read_text().splitlines())
    for iteration, (row, weight) in enumerate(zip(rows, (0.5, 0.5, 0.25), strict=True), 1):
        pairs = stored(workspace, iteration)
        new = np.mean([reward.score + weight * len(rollout.text) for rollout, reward in pairs])
        old = np.mean([reward.reward for _, reward in pairs])
        assert (float(row["reward"]), float(row["new_reward"])) == pytest.approx((old, new))
        assert re.search(rf"\n +{iteration} +{old:.3f} +{new:.3f} ", said)
    page = (workspace / ".rlvr/rescore/index.html").read_text()
    assert (
        "<script>" in said and "\x1b" not in said and "&lt;script" in page and "<script" not in page
    )
    assert before == (contents(workspace / "artifacts"), contents(workspace / ".rlvr/runs"))


@slow
def test_rescoring_refuses_what_it_cannot_do(workspace):
    with pytest.raises(UserError, match=r"update\.kl decides no reward"):
        give(workspace, "rescore", "update.kl=1")
    with pytest.raises(UserError, match="defines no absent"):
        give(workspace, "rescore", "verify.verifier=brief.py:absent")
    with pytest.raises(UserError, match=r"no reward breif\. It has: brief"):
        give(workspace, "rescore", "verify.rewards.breif=null")
    configure(workspace, {"train.changes": []})
    prepare(workspace)
    with pytest.raises(UserError, match="no longer holds the problems"):
        give(workspace, "rescore")


@slow
def test_the_rows_are_the_correct_whole_responses_to_the_prompts_that_the_model_saw(workspace):
    give(workspace, "export", "sft", "rows.jsonl")
    tokenizer, found = AutoTokenizer.from_pretrained(workspace / "model"), []
    for row in map(json.loads, (workspace / "rows.jsonl").read_text().splitlines()):
        *prompt, reply = row["messages"]
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
        found.append((tuple(ids), reply["content"]))
    pairs = [pair for iteration in (1, 2, 3) for pair in stored(workspace, iteration)]
    correct = [row for row, reward in pairs if reward.correct and row.finished]
    assert {row.iteration for row in correct} == {1, 2, 3}
    assert sorted(found) == sorted({(tuple(row.prompt_ids), row.text) for row in correct})
    problems = {row.problem_id for row in correct if row.iteration < 3}
    said = give(workspace, "export", "sft", "few.jsonl", "--per-problem", 1, "--iteration", "1-2")
    assert f": {len(problems)} correct" in said
    with pytest.raises(UserError, match="exists already"):
        give(workspace, "export", "sft", "rows.jsonl")
    configure(workspace, {"data.system_prompt": "1"})
    with pytest.raises(UserError, match="no longer give the prompt"):
        give(workspace, "export", "sft", "other.parquet")
    assert not list(workspace.glob("*other.parquet*"))


@slow
@pytest.mark.parametrize(
    ("kind", "words"), [("json", ["a.jsonl"]), ("parquet", ["a.parquet", "--split-prompt"])]
)
def test_trls_sft_trainer_trains_on_the_rows(workspace, tmp_path, kind, words):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    give(workspace, "export", "sft", *words)
    rows = load_dataset(
        kind, data_files=str(workspace / words[0]), split="train", cache_dir=tmp_path
    )
    options = SFTConfig(
        tmp_path, max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no"
    )
    trainer = SFTTrainer(str(workspace / "model"), options, train_dataset=rows)
    assert 0 < trainer.train().training_loss < 10


@slow
def test_an_exported_policy_is_the_published_one_in_bf16_with_a_card_of_its_record(workspace):
    from huggingface_hub import ModelCard

    give(workspace, "export", "policy", "out")
    whole, half = (
        load_file(workspace / f / "model.safetensors") for f in ("artifacts/policy", "out")
    )
    assert all(torch.equal(half[name], weight.bfloat16()) for name, weight in whole.items())
    assert AutoModelForCausalLM.from_pretrained(workspace / "out").dtype == torch.bfloat16
    assert AutoTokenizer.from_pretrained(workspace / "out").chat_template == TEMPLATE
    card = ModelCard.load(workspace / "out/README.md")
    accuracy = json.loads((workspace / "metrics.json").read_text())["trained"]["holdout"][
        "accuracy"
    ]
    assert card.data.library_name == "transformers" and f"| {accuracy:.3f} (" in card.text
    assert "data.train=other.jsonl" in card.text and str(workspace.parent) not in card.text
    with pytest.raises(UserError, match="exists already"):
        give(workspace, "export", "policy", "out")
