"""The token ids that a model is given."""

import json
import subprocess
import sys

import pytest
from transformers import AutoTokenizer, LlamaConfig

from rlvr.stages.errors import UserError
from rlvr.stages.params.load import parse_params
from rlvr.stages.policy.tokenizer import load_tokenizer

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
