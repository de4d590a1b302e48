"""How stored episodes are counted, shown and exported. The batches are made by hand."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from rlvr.flows.cli import rlvr
from rlvr.flows.tracking.run_facts import evaluation_metrics
from rlvr.flows.tracking.summary import samples_summary, training_summary
from rlvr.stages.advantage.summary import pilot_line, signal_advice, summarise, truncation_advice
from rlvr.stages.artifacts.atomic import write_json
from rlvr.stages.artifacts.batch import Batch, Conversation
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.layout import IterationFiles, PilotFiles
from rlvr.stages.artifacts.problems import Problem, ProblemSet, write_problems
from rlvr.stages.artifacts.questions import Questions
from rlvr.stages.artifacts.samples import Advantage, Reward, write_advantages, write_rewards
from rlvr.stages.evaluate import wording
from rlvr.stages.evaluate.results import Evaluation, samples_file, write_evaluation
from rlvr.stages.evaluate.summary import summarise_set
from rlvr.stages.export.responses import episode_row
from rlvr.stages.export.row_files import ROW_GROUP, write_rows
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.settings import Params
from rlvr.stages.report.groups import a_few, read_groups
from rlvr.stages.report.published import read_run
from rlvr.stages.report.samples import Filter, as_rows, as_table, as_text
from rlvr.stages.report.stage import run_page
from rlvr.stages.rescore import wording as rescoring
from rlvr.stages.rescore.parting import rescored
from support.batches import rollout_of
from support.flows import prepare

MARKUP = "</pre></dd><script>console.error('ran')</script><img src=x>"
QUESTION = "What is 3 + 4?"
PROBLEM = Problem("p", "math", QUESTION, "7", {}, {}, [1])
ADD = {"type": "function", "function": {"name": "add", "parameters": {"properties": {"a": {}}}}}
HALF_FORMED = {
    "type": "function",
    "function": {"name": "", "arguments": {}},
    "error": "not JSON",
    "text": '{"name": "add"',
}
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def says(content, role="assistant", **more):
    return {"role": role, "content": content, **more}


def calls(name="add", **arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return says("", tool_calls=[call])


def episode(*replies, stop="done", opening=(QUESTION,), tools=(ADD,)):
    prompt = [says("Be brief.", "system"), *(says(each, "user") for each in opening)]
    called = sum(len(each.get("tool_calls", ())) for each in replies)
    errors = sum("error" in each for each in replies)
    messages = [*prompt, *replies]
    return Conversation(
        messages, len(prompt), [*tools], None, {}, called, errors, None, False
    ), stop


SINGLE = (None, "stop_token")
FAULT = (Conversation([], 0, [], None, {}, 0, 0, "reset raised", False), "environment_error")
SOLVED = episode(calls(a=3, b="4"), says("7", "tool", name="add"), says("It is 7."))
STUMBLED = episode(
    says("Wait, I need a tool.", reasoning_content="Hm.", tool_calls=[HALF_FORMED]),
    says("not JSON", "tool", error=True),
    calls(a=3),
    says("b is missing", "tool", name="add", error=True),
    says("7"),
    says("Well done.", "user"),
)
ENDLESS = episode(calls(a=1), says("1", "tool", name="add"), stop="max_turns")


def draw(*samples, problem="p", iteration=1):
    """One group. A turn has 2 tokens, and then one of an observation. What finishes is right."""
    rollouts, rewards, advantages, turns = [], [], [], []
    for n, (conversation, stop) in enumerate(samples):
        replies = conversation.replies if conversation else [says("Plainly 7.")]
        own = [each["content"] for each in replies if each["role"] == "assistant"]
        mask, right = [True, True, False] * len(own), stop in ("done", "stop_token")
        is_fault, key = stop == FAULT[1], (iteration, 0, n)
        tokens = ([1] * bool(own), [5] * len(mask), [-0.5 * each for each in mask])
        rollouts.append(rollout_of(*key, problem, *tokens, "".join(own[-1:]), right, mask))
        status = "fault: reset raised" if is_fault else "correct" if right else "truncated"
        rewards.append(Reward(*key, right, float(right), float(right), status, "7", is_fault))
        advantages.append(Advantage(*key, 0.0 if is_fault else right - 0.5, 1.0, None, is_fault))
        turns.append(len(own))
    conversations, stops = zip(*samples, strict=True)
    return Batch.of(rollouts, conversations, turns=turns, stop_reason=[*stops]), rewards, advantages


def store(files, *samples, problem="p"):
    rollouts, rewards, advantages = draw(*samples, problem=problem, iteration=files.iteration)
    rollouts.write(files.table("rollouts"), "")
    write_rewards(files.table("rewards"), rewards, "")
    write_advantages(files.table("advantages"), advantages, "")
    return summarise(files.rollouts(), rewards, advantages)


def group_of(folder, *samples, prompt=QUESTION):
    write_problems(folder / "train.parquet", [replace(PROBLEM, prompt=prompt)])
    store(files := IterationFiles(folder, 1), *samples)
    (group,) = read_groups(files, Questions(folder / "train.parquet"))
    return group


def result_of(*samples):
    rollouts, rewards, _ = draw(*samples)
    sampling = Params().evaluate.sampling("set", 64)._replace(samples=len(samples))
    return summarise_set([PROBLEM], rollouts, rewards, sampling, total=1, split_by=[], classes=None)


def page_of(folder, *samples):
    experiment = flatten(Params().model_dump(mode="json")) | {"model": "tiny"}
    write_json(folder / "checkpoint/run.json", {"key": "0123", "experiment": experiment})
    write_problems(folder / "problems/train.parquet", [PROBLEM])
    for files in (IterationFiles(folder, n) for n in (1, 2)):
        write_json(files.summary, store(files, *samples))
    for name, each in {"base": [ENDLESS] * len(samples), "trained": samples}.items():
        out, (rollouts, rewards, _) = folder / "evaluation" / name, draw(*each)
        rollouts.write(samples_file(out, "rollouts", "set"), "")
        write_rewards(samples_file(out, "rewards", "set"), rewards, "")
        write_evaluation(out, Evaluation(fingerprint="", sets={"set": result_of(*each)}))
    return run_page(read_run(folder))


def test_single_turns_have_no_figure_of_episodes():
    usual = ["reward", "accuracy", "masked", "length", "truncated", "entropy", "signal"]
    summary, result = summarise(*draw(SINGLE, SINGLE)), result_of(SINGLE, SINGLE)
    assert list(summary) == usual
    assert pilot_line(summary).endswith("0% of responses are truncated")
    for figures in (result.model_dump(), result.metrics()):
        assert not [name for name in figures if name.startswith(("turns", "tool", "stop"))]


def test_means_are_per_episode_and_a_fault_drags_none():
    summary = summarise(*draw(SOLVED, STUMBLED, ENDLESS, SINGLE, FAULT))
    wanted = {"turns": 2, "tool_calls": 4 / 3, "tool_errors": 2 / 3, "environment_faults": 1 / 4}
    wanted |= {"length": 14 / 4, "truncated": 1 / 4, "stopped_at_max_turns": 1 / 4, "entropy": 0.5}
    assert {name: summary[name] for name in wanted} == pytest.approx(wanted)
    assert "2.0 turns, 1.3 tool calls and 0.7 tool errors; 25% of episodes" in pilot_line(summary)


def test_nothing_but_faults_breaks_nothing(tmp_path):
    summary = summarise(*draw(FAULT, FAULT))
    assert summary == {"masked": 1, "signal": 0, "environment_faults": 1}
    assert "100% of episodes have an environment fault" in pilot_line(summary)
    assert "every episode has a fault" in signal_advice(summary)
    assert truncation_advice(summary, 64) is None
    assert "stops: environment_error 2" in wording.result_line(result_of(FAULT, FAULT))
    assert "because an environment, a verifier or" in page_of(tmp_path, FAULT, FAULT)


@pytest.mark.parametrize(
    ("stop", "setting"),
    [("max_turns",) * 2, ("turn_tokens",) * 2, ("max_tokens",) * 2, ("no_room", "max_tokens")],
)
def test_advice_names_the_limit_that_cut_off_the_most(stop, setting, tmp_path):
    samples = [*[(ENDLESS[0], stop)] * 3, ENDLESS, (ENDLESS[0], "max_tokens"), FAULT]
    summary, remedy = summarise(*draw(*samples)), f"aise rollout.{setting}"
    assert f"For a new run, r{remedy}" in truncation_advice(summary, 64)
    assert remedy in signal_advice(summary | {"signal": 0})
    assert remedy in wording.truncation_warning("set", result_of(*samples), "rollout.max_tokens")
    assert remedy in page_of(tmp_path, *samples).split("<b>Truncation.</b>")[1].split("</p>")[0]


def test_an_evaluation_counts_turns_and_stops():
    result = result_of(SOLVED, STUMBLED, ENDLESS, FAULT)
    assert (result.accuracy.value, result.length, result.truncated) == (0.5, 4, 1 / 3)
    assert result.model_dump()["stop_reasons"] == {"done": 2, "max_turns": 1, FAULT[1]: 1}
    assert result.headline().items() >= {"turns": 2, "tool_calls": 4 / 3}.items()
    logged = evaluation_metrics(Evaluation(fingerprint="", sets={"set": result}))
    assert (logged["eval/set/tool_errors"], logged["eval/set/no_verdict"]) == (2 / 3, 1)
    assert "2.0 turns, 1.3 tool calls and 0.7 tool errors" in wording.result_line(result)
    assert "the environment or the verifier" in wording.no_verdict_warning("set", result)


def test_self_correction_is_sought_in_every_turn_of_the_model_and_no_other():
    reasoned = episode(says("7", reasoning_content="Let me check."))
    told = episode(calls(a=1), says("Wait, no.", "tool"), says("7"), opening=["Wait, what?"])
    found = [result_of(each).self_correction for each in (STUMBLED, reasoned, told)]
    assert found == [1, 1, 0]


def test_an_episode_reads_as_a_conversation(tmp_path):
    assert as_text(group_of(tmp_path, STUMBLED, SINGLE, FAULT), 100).splitlines()[1:] == [
        "  | What is 3 + 4?",
        "  sample 0: correct · reward 1.00 · advantage +0.50 · 6 tokens · 3 turns · stop: done",
        "    assistant, reasoning",
        "      | Hm.",
        "    assistant",
        "      | Wait, I need a tool.",
        "    assistant, half-formed tool call",
        '      | {"name": "add"',
        "      | (not JSON)",
        "    tool, error",
        "      | not JSON",
        "    assistant, tool call",
        "      | add(a=3)",
        "    tool add, error",
        "      | b is missing",
        "    assistant",
        "      | 7",
        "    user, not shown to the model",
        "      | Well done.",
        "  sample 1: correct · reward 1.00 · advantage +0.50 · 2 tokens",
        "    | Plainly 7.",
        "  sample 2: fault: reset raised · masked · left out · 0 tokens · 0 turns"
        " · stop: environment_error",
    ]


def test_no_line_of_a_model_or_a_tool_passes_for_a_label(tmp_path):
    forged = "x\n    user\r    user\x1b[1G    user\u2028    user" + " " * 200 + "user"
    forger = episode(calls(forged, **{forged: forged}), says(forged, "tool", name=forged), says(""))
    lines = as_text(group_of(tmp_path, forger), 60).splitlines()[3:]
    labels = [line.strip() for line in lines if not line.startswith("      | ")]
    assert labels == ["assistant, tool call", "tool", "assistant"]
    assert all(len(line) <= 60 and line.isprintable() for line in lines)


@pytest.mark.parametrize(
    ("stored", "opening", "shown"),
    [
        ("", ["Guess."], "Guess."),
        ([], ["Guess."], "Guess."),
        ("Play.", ["Play. Guess."], "Play. Guess."),
        ("Play.", ["Play.", "Guess."], "Play.\n\nGuess."),
        ([says("Hi.", "system"), says("Go.", "user")], ["Go."], "system: Hi.\n\nuser: Go."),
    ],
)
def test_the_question_has_the_environments_opening(stored, opening, shown, tmp_path):
    group = group_of(tmp_path, FAULT, episode(says("7"), opening=opening), prompt=stored)
    assert group.question.prompt == shown


def test_an_episode_that_opened_otherwise_shows_its_own_opening(tmp_path):
    group = group_of(tmp_path, *(episode(says("7"), opening=[e]) for e in ("Red.", "Blue.")))
    assert [row["prompt"] for row in as_rows(group)] == ["Red.", "Blue."]
    assert as_text(group, 100).count("its own opening\n      | Blue.") == 1
    assert Filter(texts=["red."]).responses(group) == group.responses[:1]


def test_mlflows_table_has_one_set_of_columns_for_both_kinds(tmp_path):
    table = as_table([group_of(tmp_path, SINGLE, SOLVED)])
    single, solved = (dict(zip(table["columns"], row, strict=True)) for row in table["data"])
    assert (single["response"], single["turns"], solved["turns"]) == ("Plainly 7.", None, 2)
    assert solved["response"].startswith('assistant, tool call\n  | add(a=3, b="4")\ntool add\n')


def test_prefects_pages_have_the_counts_and_the_conversations(tmp_path):
    journal = Journal(tmp_path)
    write_json(journal.files(1).summary, store(journal.files(1), SOLVED, STUMBLED))
    experiment = SimpleNamespace(params=Params(), journal=journal, iterations=2, questions=None)
    assert "| 2.500 | 1.500 | 1.000 |" in " ".join(
        training_summary(experiment, 1, "running").split()
    )
    assert "tool add, error\n          | b is missing" in samples_summary(experiment, 1)


def test_a_long_conversation_is_clipped_and_keeps_both_ends(tmp_path):
    middle = [calls(code="print(1)\n" * 2000), says("y" * 50_000, "tool")] * 100
    group = group_of(tmp_path, episode(says("First."), *middle, says("Last.")))
    (short,) = a_few([group], 2, 2)
    text = as_text(short, 100)
    assert len(text) < 10_000 and len(as_text(group, 100)) > 5_000_000
    assert "| First." in text and text.endswith("| Last.") and "186 parts left out" in text


def test_rescoring_tells_apart_episodes_that_end_alike(tmp_path):
    group = group_of(
        tmp_path, SOLVED, episode(calls(a=MARKUP), says("7", "tool"), says("It is 7."))
    )
    result = rescored([group], [replace(each.reward, reward=0.0) for each in group.responses])
    text, page = rescoring.example_text(result.example, 200), rescoring.page("run", [result], [])
    assert text.count("2 turns · stop: done") == text.count("| add(a=") == 2
    assert page.count("add(a=") == 2 and "<script" not in page


def hostile_page(folder):
    wide = "a_word_with_nowhere_to_break_" * 9
    hostile = episode(
        calls(MARKUP, code=f"{MARKUP}\n{wide}"),
        says(f"{MARKUP}\ud800", "tool", name=MARKUP, error=True),
        says(MARKUP, reasoning_content=MARKUP),
        opening=[MARKUP],
    )
    return page_of(folder, SOLVED, STUMBLED, hostile, ENDLESS, SINGLE, FAULT)


def test_the_report_has_the_figures_and_the_conversations_escaped(tmp_path):
    page = hostile_page(tmp_path)
    wanted = ["Turns and tool calls", "Episodes that ended early", "tool errors per episode"]
    wanted += ["ended with environment_error", "tool add, error", "3 turns · stop: done"]
    assert [each for each in wanted if each not in page] == []
    assert "&lt;script" in page and "<script" not in page and "<img" not in page


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_conversations_are_legible_in_a_browser_at_any_width(tmp_path):
    from playwright.sync_api import sync_playwright

    legibility = runpy.run_path(Path(__file__).parents[1] / "report/test_browser.py")["LEGIBILITY"]
    (file := tmp_path / "index.html").write_text(hostile_page(tmp_path), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        faults = []
        page.on("console", lambda message: faults.append(message.text))
        page.goto(file.as_uri())
        for width in (320, 600, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            faults += page.evaluate(legibility)
        assert faults == []
        assert MARKUP in page.locator(".conversation pre").all_inner_texts()
        assert page.locator("dt.bad").first.is_visible()


def test_a_row_ends_with_the_last_turn_and_has_none_of_our_keys():
    failed = says("no", "tool", name="add", error=True)
    conversation, _ = episode(calls(error=1), failed, says("7"), says("Well done.", "user"))
    prompt = conversation.messages[:2]
    replies = [calls(error=1), says("no", "tool", name="add"), says("7")]
    assert episode_row(conversation, False) == {"messages": prompt + replies, "tools": [ADD]}
    split = episode_row(conversation._replace(tools=[]), True)
    assert split == {"prompt": prompt, "completion": replies}


@pytest.mark.parametrize(
    "sample", [STUMBLED, FAULT, episode(calls(a=[10**25])), episode(says("\ud800!"))]
)
def test_what_the_layout_cannot_hold_is_left_out(sample):
    assert episode_row(sample[0], False) is None


def loaded(path, **options):
    from datasets import load_dataset

    kind, cache = "json" if path.suffix == ".jsonl" else "parquet", path.parent / "cache"
    rows = load_dataset(kind, data_files=str(path), split="train", cache_dir=cache, **options)
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.mark.parametrize("split_prompt", [False, True])
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize("usual", [episode(says("7"), tools=()), episode(calls(a=1))])
def test_rows_load_as_they_were_though_their_shapes_differ_late(
    usual, name, split_prompt, tmp_path
):
    other = {"type": "function", "function": {"name": "run", "parameters": {"required": ["b"]}}}
    late = [
        episode(calls(a="x", b=[1, "2", {"c": None}])),
        SOLVED,
        episode(calls(), says("{}", "tool"), calls("run", a=0.5), tools=(ADD, other)),
        episode(says("7", reasoning_content="Hm."), tools=()),
    ]
    rows = [
        episode_row(conversation, split_prompt) | {"iteration": n}
        for n, (conversation, _) in enumerate([*[usual] * (ROW_GROUP + 1), *late, usual])
    ]
    assert write_rows(tmp_path / name, rows) == len(rows)
    # `datasets` infers from its first chunk, which is 10 MB by default.
    found = loaded(tmp_path / name, **({"chunksize": 2**16} if name == "rows.jsonl" else {}))
    assert sorted(found, key=lambda row: row["iteration"]) == rows


def test_plain_chats_stay_structs_in_parquet_and_keep_their_order(tmp_path):
    rows = [{"messages": [says(str(n))], "iteration": n} for n in range(ROW_GROUP + 1)]
    write_rows(tmp_path / "rows.parquet", rows)
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == rows


@pytest.fixture(scope="module")
def piloted(plain_flows, new_workspace):
    workspace = new_workspace()
    prepare(workspace)
    problem = ProblemSet(workspace / "artifacts/problems/train.parquet").all()[0].id
    otherwise = episode(calls(a=4, b=3), says("7", "tool"), says("It is 7."))
    praised = episode(*SOLVED[0].replies, says("Well done.", "user"))
    samples = (SOLVED, STUMBLED, ENDLESS, SINGLE, FAULT, otherwise, praised)
    store(PilotFiles(workspace / "artifacts/pilot"), *samples, problem=problem)
    return workspace


def run(*words):
    return CliRunner().invoke(rlvr, list(map(str, words)), catch_exceptions=False).stdout


def test_rlvr_samples_searches_every_turn(piloted, monkeypatch):
    monkeypatch.chdir(piloted)
    for text in ("i need a TOOL", "b is missing", "add(a=3)", "hm."):
        (row,) = map(json.loads, run("samples", "--json", "--text", text).splitlines())
        assert (row["response"], row["turns"], row["stop_reason"]) == ("7", 3, "done")
        assert row["messages"][row["prompt_messages"] :] == STUMBLED[0].replies
    assert "turns" not in json.loads(run("samples", "--json", "--text", "plainly"))
    assert "tool add, error\n      | b is missing" in run("samples")


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_rlvr_export_writes_each_correct_conversation_once(name, piloted, tmp_path, monkeypatch):
    monkeypatch.chdir(piloted)
    run("export", "sft", tmp_path / name)
    solved, otherwise, single = sorted(loaded(tmp_path / name), key=lambda row: "tools" not in row)
    assert (solved["messages"], solved["tools"]) == (SOLVED[0].messages, [ADD])
    assert single["messages"][-1] == says("Plainly 7.")
    assert otherwise["messages"][2] == calls(a=4, b=3)
