"""`rlvr evaluate --model`, in a folder that is no workspace."""

import pytest
from click.testing import CliRunner

from rlvr.flows.cli.evaluate import evaluate
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate import standalone
from rlvr.stages.evaluate.results import read_evaluation
from rlvr.stages.evaluate.standalone import named_sources, standalone_params
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.sources import resolve_benchmark, source_identity
from support.problems import read_problems
from support.tiny import write_tiny_problems


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiny_problems(tmp_path / "sums.jsonl", 6)
    write_tiny_problems(tmp_path / "few.jsonl", 2)
    return tmp_path


def run(*words):
    return CliRunner().invoke(evaluate, [str(word) for word in words], catch_exceptions=False)


@pytest.mark.slow
def test_it_scores_several_sets_and_leaves_nothing_behind(here, tiny_model_folder):
    options = ("--limit", 4, "--max-tokens", 1, "--engine", "torch")
    result = run("--model", tiny_model_folder, "--data", "sums.jsonl", "few.jsonl", *options)
    lines = {line.partition(":")[0]: line for line in result.output.splitlines()}
    assert "4 of 6 problems" in lines["sums"]
    assert "2 of 2 problems" in lines["few"]
    assert "% truncated at 1 tokens" in lines["few"]
    assert "Raise --max-tokens" in lines["warning"]
    assert sorted(path.name for path in here.iterdir()) == ["few.jsonl", "sums.jsonl"]


@pytest.mark.slow
def test_by_default_responses_may_fill_a_short_context(here, tiny_model_folder):
    run("--model", tiny_model_folder, "--data", "few.jsonl", "--engine", "torch", "--out", "a/b")
    result = read_evaluation(here / "a/b").sets["few"]
    assert (result.max_tokens, result.samples) == (512 - len("0+0+0="), 4)
    assert (here / "a/b/rollouts/few.parquet").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data", "sums.jsonl", "--out", "."], "exists already"),
        (["--data", "sums.jsonl", "absent.jsonl"], "absent.jsonl does not exist"),
        (["--data", "sums.jsonl", "--prompt-template", "Go"], "{prompt}"),
        (["--data", "sums.jsonl"], "--model: .* no config.json"),
    ],
)
def test_mistakes_are_refused_before_a_model_is_needed(words, message):
    with pytest.raises(UserError, match=message):
        run("--model", "./nowhere", *words)


@pytest.mark.parametrize(
    "words", [["--model", "m"], ["--data", "math500"], ["--temperature", 0], ["stray"]]
)
def test_options_that_would_be_ignored_are_refused(words):
    result = run(*words)
    assert result.exit_code == 2
    assert "--model" in result.output


def test_a_workspace_lends_its_prompts_but_not_its_limits(here):
    (here / "params.yaml").write_text(
        "data: {system_prompt: Be brief., eval_limit: 3, prompt_template: 'Q: {prompt}'}\n"
        "evaluate: {max_tokens: 8}\n"
    )
    given = {"data": {"prompt_template": "{prompt}?", "eval_limit": None}}
    params = standalone_params(here / "params.yaml", given)
    assert (params.data.system_prompt, params.data.prompt_template) == ("Be brief.", "{prompt}?")
    assert (params.data.eval_limit, params.evaluate.max_tokens) == (None, None)


def test_sets_get_distinct_names_that_suit_files():
    sources = ["aime24", "hf:org/MATH-500", "a/test.jsonl", "x/Sums.csv", "y/sums.jsonl.gz"]
    assert list(named_sources([*sources, "train.csv", "parts/*.csv", "aime24"])) == [
        *["aime24", "MATH-500", "a-test", "Sums", "sums-2"],
        *["set", "parts"],
    ]


def test_a_short_name_is_a_hub_source_with_the_users_keys(here):
    source = resolve_benchmark(SourceParams(path="gsm8k", split="train"), here)
    assert (source.path, source.config, source.split) == ("hf:openai/gsm8k", "main", "train")


def test_short_names_work_as_sources_unless_a_folder_has_the_name(here, monkeypatch):
    monkeypatch.setattr("rlvr.stages.prepare.sources._hub_revision", lambda _: "latest")
    assert source_identity("math500", here, str) == [
        {"name": "hf:HuggingFaceH4/MATH-500", "revision": "latest"}
    ]
    (here / "math500").mkdir()
    file = write_tiny_problems(here / "math500/test.jsonl")
    assert source_identity("math500", here, str) == [[str(file)]]
    assert len(list(read_problems("math500", here))) == 24


def test_a_model_is_scored_at_the_revision_that_is_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(standalone, "hub_revision", lambda name, revision: f"commit of {revision}")
    monkeypatch.setattr(standalone, "download", lambda name, commit: commit)
    asked = {"model": {"name": "some/model", "revision": "v2"}}
    params = standalone_params(tmp_path / "params.yaml", asked)
    assert standalone._model_folder(params, ["builtin:addition"]) == "commit of v2"
