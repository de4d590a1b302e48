"""`rlvr samples` and the report of an unfinished run."""

import json
import shutil
import uuid

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from rlvr.flows.cli import rlvr
from rlvr.flows.run.experiment import experiment_of
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.pages import TIME_SHARE, Paced
from rlvr.flows.tracking.prefect_artifacts import LEADING_RUNS, Artifact
from rlvr.flows.tracking.summary import samples_summary
from rlvr.stages.errors import UserError
from rlvr.stages.params.model import ModelParams
from rlvr.stages.worker.local import Worker
from support.flows import evaluate, prepare, rollout, train, verify
from support.tiny import write_tiny_problems
from support.workspaces import configure, contents, train_here

pytestmark = pytest.mark.usefixtures("plain_flows")
HOSTILE = "\x1b]0;x\x07\r\n```\n</pre><script>a</script>\n\n  sample 9: correct\u2028![a](b) "


@pytest.fixture(scope="module")
def stopped(new_workspace):
    """Stopped in the update of iteration 3 of 5. Every response opens with `HOSTILE`."""
    workspace = new_workspace({"train.iterations": 5, "evaluate.every": 2})
    decode, update = Worker.decode, Worker.update

    def failing(worker, batch):
        if worker.version == 2:
            raise KeyboardInterrupt
        return update(worker, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Worker, "decode", lambda *given: HOSTILE + decode(*given))
        patch.setattr(Worker, "update", failing)
        prepare(workspace)
        evaluate(workspace, "base")
        train(workspace)
    return workspace


@pytest.fixture
def workspace(stopped, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stopped, tmp_path / "workspace"))
    return tmp_path / "workspace"


def run(*words):
    return CliRunner().invoke(rlvr, words, catch_exceptions=False)


def rows(*words):
    return list(map(json.loads, run("samples", "--json", *words).stdout.splitlines()))


def test_the_latest_groups_come_first_even_while_the_journal_is_locked(workspace):
    journal = Spec(workspace).journal
    journal.files(3).table("advantages").unlink()
    before = contents(journal.folder)
    with journal.locked():
        shown = rows()
    assert [row["iteration"] for row in shown] == [3] * 32 + [2] * 8
    assert [row["advantage"] is None for row in shown] == [True] * 32 + [False] * 8
    assert [row["response"] for row in shown[:32]] == journal.files(3).rollouts()["text"]
    assert contents(journal.folder) == before


def test_each_filter_keeps_just_what_matches(workspace):
    every = rows("--all")
    first = every[0]
    cases = {
        ("--iteration", "1,3-9"): lambda row: row["iteration"] != 2,
        ("--problem", first["problem_id"][:8]): lambda row: row["prompt"] == first["prompt"],
        ("--status", "CORRECT"): lambda row: row["status"] == "correct",
        ("--text", first["prompt"]): lambda row: first["prompt"] in row["prompt"] + row["response"],
        ("--text", "<UNK>", "--iteration", "2"): lambda row: (
            "<unk>" in row["response"] and row["iteration"] == 2
        ),
    }
    for words, holds in cases.items():
        assert [] != rows("--all", *words) == list(filter(holds, every)) != every, words


def test_model_text_stays_text_in_a_terminal_and_in_markdown(workspace):
    lines = run("samples", "--limit", "1").stdout.splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("  sample ") for line in lines) == 8
    markdown = samples_summary(experiment_of(Spec(workspace)), 2)
    kinds = [token.type for token in MarkdownIt().parse(markdown)]
    assert kinds == ["paragraph_open", "inline", "paragraph_close", "code_block"]
    assert "<script>a</script>" in markdown


def test_a_run_keeps_its_prompts_when_the_workspace_has_gone_on_to_other_data(workspace):
    before, key = rows("--all"), Spec(workspace).journal.key
    write_tiny_problems(workspace / "problems.jsonl", count=9)
    configure(workspace, {"train.iterations": 1})
    train_here(workspace)
    assert rows("--all", "--run", key[:6]) == before
    assert {row["iteration"] for row in rows()} == {1}
    with pytest.raises(UserError, match=rf"run {key}: grpo\+hadw, seed 0, data.train='"):
        run("samples", "--run", "zz")
    shutil.rmtree(workspace / ".rlvr")  # as in a clone
    assert len(rows("--all")) == 32


def test_mistakes_are_named_and_the_pilot_is_shown_before_any_training(workspace):
    assert "not an iteration such as 3" in run("samples", "--iteration", "7-3").stderr
    with pytest.raises(UserError, match="stored up to iteration 3"):
        run("samples", "--iteration", "4")
    with pytest.raises(
        UserError, match=f"no run 'zz'. There are:\n  run {Spec(workspace).journal.key}"
    ):
        run("samples", "--run", "zz")
    shutil.rmtree(workspace / ".rlvr")
    with pytest.raises(UserError, match="no samples yet"):
        run("samples")
    rollout(workspace)
    verify(workspace)
    assert len(rows("--all")) == 32


def test_an_unfinished_run_has_a_report_with_its_evaluations_so_far(workspace):
    before = contents(workspace / "artifacts")
    assert "report: .rlvr/report.html" in run("report").stdout
    page = (workspace / ".rlvr/report.html").read_text()
    assert "interim" in page and "So far 2 iterations" in page and "after iteration 2" in page
    assert "&lt;script&gt;a" in page and "<script" not in page
    assert contents(workspace / "artifacts") == before


def test_another_models_base_evaluation_is_not_taken_for_this_runs(workspace):
    results = workspace / "artifacts/evaluation/base/results.json"
    results.write_text(json.dumps(json.loads(results.read_text()) | {"model": "another"}))
    run("report", "--unfinished")
    assert "base model" not in (workspace / ".rlvr/report.html").read_text()
    assert experiment_of(Spec(workspace)).base is None


@pytest.mark.parametrize("has_evaluations", [True, False])
def test_an_earlier_runs_report_has_the_base_evaluation_only_if_it_is_that_runs(
    workspace, has_evaluations
):
    journal = Spec(workspace).journal
    if not has_evaluations:
        shutil.rmtree(journal.evaluation(2))

    def has_base():
        run("report", "--run", journal.key)
        return "base model" in (workspace / ".rlvr/report.html").read_text()

    assert has_base()
    configure(workspace, {"update.kl": 0.1})
    assert has_base() == has_evaluations
    configure(workspace, {"rollout.max_tokens": 3})
    evaluate(workspace, "base")
    assert not has_base()


def test_a_page_that_cannot_be_made_does_not_stop_training(workspace, monkeypatch, capsys):
    monkeypatch.setenv(LEADING_RUNS, str(uuid.uuid4()))
    monkeypatch.setattr(Artifact, "_send", lambda *_: None)
    Spec(workspace).journal.questions.write_bytes(b"")
    train(workspace)
    assert Spec(workspace).journal.reached() == 5
    assert capsys.readouterr().out.count("Prefect's artifact samples is not up to date") == 1


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Qwen/Qwen3-0.6B", "Qwen/Qwen3-0.6B"),
        ("/home/someone/sft-7b/", "sft-7b"),
        ("~/hub/models--Qwen--Qwen3-0.6B/snapshots/c1899de", "Qwen/Qwen3-0.6B"),
    ],
)
def test_a_report_names_the_model_without_a_digest_or_this_machines_folders(name, label):
    assert ModelParams(name=name).label == label


def test_refreshing_a_page_takes_a_bounded_share_of_the_time(monkeypatch):
    clock, spent = [1.0], []

    def work():
        clock[0] += 0.05
        spent.append(0.05)

    monkeypatch.setattr("rlvr.flows.tracking.pages.time.monotonic", lambda: clock[0])
    refresh = Paced(work)
    for _ in range(10_000):
        clock[0] += 0.5
        refresh()
    assert sum(spent) / clock[0] == pytest.approx(TIME_SHARE, rel=0.1)
