"""The token ids that a model is given."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer, LlamaConfig

from rlvr.stages.artifacts.problems import Marks, Problem, ProblemSet, write_problems
from rlvr.stages.errors import UserError
from rlvr.stages.export.responses import opening
from rlvr.stages.params.data import DataParams, SourceParams
from rlvr.stages.params.load import parse_params
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
CHAT = "{{ bos_token }}" + TURNS + "{% if add_generation_prompt %}[assistant]{% endif %}"
THINKING = TURNS + "<think>\n{% if enable_thinking is false %}</think>{% endif %}"


@pytest.fixture
def text_for(run_prepare, jsonl):
    def decoded(tokenizer, prompt="q", **settings):
        train = jsonl("a.jsonl", [{"prompt": prompt, "answer": "1"}])
        [problem] = run_prepare(tokenizer, train=train, **settings).problems()
        return tokenizer.decode(problem.prompt_ids)

    return decoded


def test_one_bos_when_the_tokenizer_and_the_template_both_write_it(text_for, byte_tokenizer):
    assert text_for(byte_tokenizer(CHAT, around="<s> $A")) == "<s>[user]q[assistant]"


@pytest.mark.parametrize("prompt", ["q", "<s>q", [{"role": "user", "content": "q"}]])
def test_one_bos_and_no_eos_for_a_model_with_no_template(text_for, byte_tokenizer, prompt):
    assert text_for(byte_tokenizer(around="<s> $A </s>"), prompt) == "<s>q"


def test_a_model_that_uses_no_bos_gets_none(text_for, byte_tokenizer):
    assert text_for(byte_tokenizer()) == "q"


def test_the_chat_template_can_be_turned_off(text_for, byte_tokenizer):
    tokenizer = byte_tokenizer(CHAT, around="<s> $A")
    assert text_for(tokenizer, use_chat_template=False, system_prompt="S") == "<s>S\n\nq"


def test_system_prompt_and_template_shape_the_chat(text_for, byte_tokenizer):
    turns = [("system", "own"), ("user", "p"), ("assistant", "1"), ("user", "{q}")]
    chat = [{"role": role, "content": content} for role, content in turns]
    settings = {"system_prompt": "S", "prompt_template": r"{prompt} Use \boxed{}."}
    assert text_for(byte_tokenizer(TURNS), chat, **settings) == (
        r"[system]S[user]p[assistant]1[user]{q} Use \boxed{}."
    )


def test_a_sources_template_wins_over_the_sections(run_prepare, jsonl, byte_tokenizer):
    own = {"path": jsonl("a.jsonl", [("a", "1")]), "prompt_template": "{prompt}!"}
    done = run_prepare(train=[own, jsonl("b.jsonl", [("b", "2")])], prompt_template="{prompt}?")
    assert [byte_tokenizer().decode(p.prompt_ids) for p in done.problems()] == ["a!", "b?"]


@pytest.mark.parametrize("thinks", [True, False])
def test_the_thinking_switch_reaches_the_template(run_prepare, jsonl, byte_tokenizer, thinks):
    options = {"enable_thinking": thinks, "enable_thinkng": True}
    train = jsonl("a.jsonl", [("q", "1")])
    done = run_prepare(byte_tokenizer(THINKING), train=train, chat_options=options)
    assert done.problems()[0].opens_think == thinks
    encoder = PromptEncoder(DataParams(chat_options=options), byte_tokenizer(THINKING))
    *_, exported = opening(done.problems()[0], [SourceParams(path=train)], encoder)
    assert exported == {"role": "assistant", "content": "<think>\n" * thinks}
    [warning] = [line for line in done.lines if line.startswith("warning: ")]
    assert "enable_thinkng has no effect" in warning


def test_a_template_that_writes_the_date_gives_the_same_ids_every_day(text_for, byte_tokenizer):
    assert text_for(byte_tokenizer("{{ strftime_now('%d %b %Y') }}")) == "01 Jan 2025"


def test_a_prompt_that_the_template_refuses_is_named(text_for, byte_tokenizer):
    with pytest.raises(UserError, match=r"a\.jsonl line 1: .*No system role"):
        text_for(byte_tokenizer("{{ raise_exception('No system role') }}"))


def test_a_prompt_one_token_over_the_limit_is_dropped_and_never_cut(
    run_prepare, jsonl, byte_tokenizer
):
    tokenizer = byte_tokenizer(around="<s> $A")
    tokenizer.backend_tokenizer.enable_truncation(4)
    train = jsonl("a.jsonl", [("x" * 9, "1"), ("y" * 10, "2"), ("z" * 10_000, "3")])
    done = run_prepare(tokenizer, train=train, max_prompt_tokens=10)
    assert [len(problem.prompt_ids) for problem in done.problems()] == [10]
    assert [row["reason"] for row in done.left_out] == ["too_long", "too_long"]
    assert done.left_out[0]["detail"] == "11 tokens; the limit is 10"
    assert "left out 2 of 3 rows longer than data.max_prompt_tokens" in done.lines[0]


@pytest.mark.parametrize("has_config", [False, True])
def test_a_folder_with_no_tokenizer_is_refused(tmp_path, has_config):
    if has_config:
        (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(UserError, match="No tokenizer could be loaded"):
        load_tokenizer(tmp_path)


WITHOUT_TORCH = """
import json, pathlib, sys
from rlvr.stages.policy.tokenizer import load_tokenizer
tokenizer = load_tokenizer(pathlib.Path(sys.argv[1]), without_torch=True)
ids = tokenizer.apply_chat_template([{"role": "user", "content": "é 12"}])["input_ids"]
print(json.dumps([type(tokenizer).__name__, ids, "torch" in sys.modules]))
"""


def test_without_torch_the_tokenizer_is_still_auto_tokenizers(tmp_path, byte_tokenizer):
    byte_tokenizer(CHAT).save_pretrained(tmp_path)
    LlamaConfig().save_pretrained(tmp_path)
    expected = AutoTokenizer.from_pretrained(tmp_path)
    ids = expected.apply_chat_template([{"role": "user", "content": "é 12"}])["input_ids"]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, tmp_path])
    assert json.loads(printed) == [type(expected).__name__, ids, False]


EXAMPLES = [{"role": "user", "content": "1+1"}, {"role": "assistant", "content": "calc(1+1)"}]


@pytest.mark.parametrize(("system", "shown"), [(None, "own"), ("S", "S")])
def test_examples_stand_as_written_between_the_system_message_and_the_problem(
    text_for, byte_tokenizer, system, shown
):
    chat = [{"role": "system", "content": "own"}, {"role": "user", "content": "q"}]
    settings = {"examples": EXAMPLES, "system_prompt": system, "prompt_template": "{prompt}!"}
    assert text_for(byte_tokenizer(TURNS), chat, **settings) == (
        f"[system]{shown}[user]1+1[assistant]calc(1+1)[user]q!"
    )


def test_examples_reach_a_base_model_and_count_towards_the_limit(text_for, byte_tokenizer):
    assert text_for(byte_tokenizer(), examples=EXAMPLES) == "1+1\n\ncalc(1+1)\n\nq"
    with pytest.raises(UserError, match=r"longer than data\.max_prompt_tokens"):
        text_for(byte_tokenizer(), examples=EXAMPLES, max_prompt_tokens=8)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (EXAMPLES[:1], "a user message and then an assistant message"),
        (EXAMPLES[::-1], "a user message and then an assistant message"),
        ([{"role": "system", "content": "S"}, *EXAMPLES], "goes in data.system_prompt"),
        ([{"role": "user"}], r"data\.examples\.0\.content"),
    ],
)
def test_examples_that_are_no_answered_questions_are_refused(examples, message):
    with pytest.raises(UserError, match=message):
        parse_params({"data": {"examples": examples}}, "test")


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ASKED = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n"


def encoded(tokenizer, prompt, columns=(), **settings):
    """The text, whether it opens reasoning, and the warnings."""
    encoder = PromptEncoder(DataParams(**settings), tokenizer)
    problem = Problem("", "math", prompt, "1", columns=dict(columns))
    [(ids, opens_think)] = encoder.encode([Entry(problem, "line 1", SourceParams(path="a"))])
    return tokenizer.decode(ids), opens_think, encoder.warnings()


def chat(*turns):
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


def test_a_prompt_that_holds_chat_markers_is_not_wrapped_again(byte_tokenizer):
    tokenizer = byte_tokenizer(CHATML, around="<s> $A")
    assert encoded(tokenizer, ASKED) == (f"<s>{ASKED}", False, [])
    assert encoded(tokenizer, chat(f"{ASKED}<think>")) == (f"<s>{ASKED}<think>", True, [])
    assert encoded(tokenizer, "<|im_start|>user\nq<|im_end|>\n")[0] == f"<s>{ASKED}"
    assert encoded(tokenizer, "q", prompt_template=ASKED.replace("q", "{prompt}"))[0].endswith(
        ASKED
    )
    text, _, [warning] = encoded(tokenizer, ASKED, prompt_template="{prompt} Box it.")
    assert text == f"<s>{ASKED}"
    assert warning.startswith("line 1: the prompt is a whole chat already")


@pytest.mark.parametrize("prompt", ["[INST] q [/INST]", "A talk. User: q\nAssistant: <think>"])
def test_a_chat_in_another_models_marks_is_named(byte_tokenizer, prompt):
    text, _, [warning] = encoded(byte_tokenizer(CHATML), prompt)
    assert text == prompt
    assert "other marks than this model's" in warning


@pytest.mark.parametrize("prompt", ["What is <|im_start|>user?", "User: a\nAssistant: b\nRude?"])
def test_a_question_about_chats_is_wrapped(byte_tokenizer, prompt):
    assert encoded(byte_tokenizer(CHATML), prompt)[0] == ASKED.replace("q", prompt)


@pytest.mark.parametrize(
    ("opening", "thinks"),
    [("Let me work it out.", False), ("<think>Well,", True), ("[THINK]", True), ("", False)],
)
def test_a_last_assistant_message_is_continued(byte_tokenizer, opening, thinks):
    assert encoded(byte_tokenizer(CHATML), chat("q", opening)) == (ASKED + opening, thinks, [])
    assert encoded(byte_tokenizer(), chat("q", opening)) == (f"q\n\n{opening}", thinks, [])


def test_a_rows_options_for_the_template_win_over_the_sections(byte_tokenizer):
    def with_options(options):
        columns, section = {"chat_template_kwargs": options}, {"enable_thinking": True}
        return encoded(byte_tokenizer(THINKING), "q", columns, chat_options=section)[1:]

    assert with_options({"enable_thinking": False}) == (False, [])
    assert with_options('{"enable_thinking": false}') == (False, [])
    assert with_options({"enable_thinking": None}) == (True, [])
    assert "'chat_template' in chat_template_kwargs" in with_options({"chat_template": "x"})[1][0]
    with pytest.raises(UserError, match="line 1: chat_template_kwargs is no mapping"):
        with_options("no thinking")


OWN_MARKS = (
    "{% for m in messages %}<|{{ m.role }}:|>{% if m.reasoning_content %}<|hm|>"
    "{{ m.reasoning_content }}<|aha|>{% endif %}{{ m.content }}<|over|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant:|><|hm|>{% endif %}"
)


def test_a_tokenizers_own_marks_are_stored_beside_the_fingerprint(byte_tokenizer, tmp_path):
    tokenizer = byte_tokenizer(OWN_MARKS)
    tokenizer.add_tokens(["<|hm|>", "<|aha|>", "<|over|>", "<|reason|>", "<|/reason|>"], True)
    marks = PromptEncoder(DataParams(), tokenizer).marks
    assert marks.reasoning == (("<|hm|>", "<|aha|>"), ("<|reason|>", "<|/reason|>"))
    assert marks.turn_ends == ("<|over|>", "<|user:|>")
    assert encoded(tokenizer, "q")[1]
    for name, each in (("own", marks), ("none", Marks())):
        write_problems(tmp_path / name, [Problem("", "math", "q", "1", marks=each)])
    own, none = ProblemSet(tmp_path / "own"), ProblemSet(tmp_path / "none")
    assert (own.all()[0].marks, own.fingerprint) == (marks, none.fingerprint)
    assert PromptEncoder(DataParams(), byte_tokenizer(CHATML)).marks == Marks()


@pytest.mark.parametrize(
    ("template", "token"), [(CHATML, "<|im_end|>"), (None, "<|im_end|>"), (OWN_MARKS, "<|over|>")]
)
def test_sampling_stops_at_a_turns_end_that_the_model_does_not_list(
    byte_tokenizer, template, token
):
    from rlvr.stages.policy.tokenizer import stop_tokens

    tokenizer = byte_tokenizer(template)
    tokenizer.add_tokens([token, "<|im_start|>", "<|aha|>"], special_tokens=True)
    policy = SimpleNamespace(config=None, model=SimpleNamespace(generation_config=None))
    stops = tokenizer.convert_ids_to_tokens(sorted(stop_tokens(policy, tokenizer)))
    assert stops == ["</s>", token]
