"""Tools and environments in their real processes: what they are told, and what they may do."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from rlvr.stages.errors import UserError
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.stage import clipping_warning, score_rollouts
from rlvr.stages.verify.verdict import met_a_limit
from rlvr.stages.verify.verifier import Verifier
from support.episodes import (
    EXAMPLES,
    Scripted,
    chat_tokenizer,
    environments_for,
    play,
    problems_for,
    results_in,
)
from support.processes import survivors
from support.reference import settings

QWEN = chat_tokenizer("qwen3")
TOOLS = '''
from __future__ import annotations
import asyncio

order = []

def note(name: str):
    return asyncio.run(asyncio.sleep(0, name))  # as around an async client

async def meet(name: str):
    """Returns only once two calls are under way."""
    order.append(name)
    while len(order) < 2:
        await asyncio.sleep(0.01)
    return name

def total(numbers: list[int], twice: bool = False) -> int:
    """Add them up."""
    return sum(numbers) * (1 + twice)

def broken():
    raise KeyError("no such thing")
'''
WORLD = """
import asyncio, os, random, subprocess, time

class World:
    def reset(self, row, seed):
        self.seed, self.drawn = seed, random.random()
        if row["id"] == "unlucky":
            raise OSError("no service")

    async def step(self, message):
        match message["content"]:
            case "raise": raise ValueError("bad \\x1b[31m state")
            case "sleep":
                open("child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
                await asyncio.sleep(600)
            case "spin": 9**9**9
            case "crash": os._exit(3)
            case "flood": return "x" * 2000, 0, False
            case "nan": return [], float("nan"), True
            case "shape": return [], 1.0
            case "role": return [{"role": "assistant", "content": ""}], 0, False
            case "draw":
                time.sleep(random.SystemRandom().random() / 50)
                return f"{self.seed} {self.drawn} {random.random()}", None, False
            case "wait":
                while not os.path.exists("signal"):
                    await asyncio.sleep(0.01)
                return "at last", None, False
            case "leave": open("child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
            case "signal": open("signal", "w").close()
            case said if said.startswith("pay"): return "paid", float(said[3:]), False
        return [{"role": "user", "content": "never shown"}], None, True

    def close(self):
        with open("closed", "a") as file:
            file.write(".")
"""


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    names = [f"tools.py:{name}" for name in ("note", "meet", "total", "broken")]
    changes = {"rollout.tools": [*names, "builtin:calculator", "builtin:python"]}
    changes |= {"verify.sandbox.timeout": 0.3, "rollout.max_tokens": 9000}
    with environments_for(tmp_path_factory.mktemp("tools"), changes, tools=TOOLS) as made:
        yield made


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("world")


@pytest.fixture(scope="module")
def world(folder):
    changes = {"rollout.environment": "world.py:World", "rollout.max_observation_chars": 1000}
    with environments_for(folder, changes, world=WORLD) as made:
        yield made


def with_limits(world, monkeypatch, **limits):
    monkeypatch.setattr(world, "params", world.params.changed("rollout", **limits))
    return world


def scored(batch, root, changes=None, problems=None):
    params = settings({"verify.verifier": "builtin:arithmetic"} | (changes or {}))
    problems = problems or problems_for(params, QWEN) * len(batch)
    with Verifier(params.verify, UserCode(root)) as verifier:
        return score_rollouts(batch, problems, verifier, params.rollout.max_tokens)


def test_results_come_in_the_order_of_the_calls_and_async_ones_run_together(tools):
    names = [("note", "A"), ("meet", "async B"), ("note", "C"), ("meet", "async D")]
    turn = "\n".join(call(tool, name=name) for tool, name in names)
    assert results_in(play(tools, Scripted(QWEN, [turn, "7"]))) == [name for _, name in names]


def test_a_bad_call_is_the_models_observation_and_nothing_is_evaluated(tools, tmp_path):
    touching = f"open({str(tmp_path / 'touched')!r}, 'w')"
    cases = {
        call("total", numbers=touching): "the argument numbers: Input should be a valid list",
        call("total", numbers=[]).replace("[]", f"[{touching}]"): "cannot be read",
        call("calculator", expression=touching): "characters of numbers",
        call("calculator", expression="9**9**9"): "characters of numbers",
        call("total", numbers=[1])[:-20]: "it is not closed",
        call("total", numbers=[]).replace("[]", "[" * 2000 + "]" * 2000): "nested too deeply",
        call("total", numbers=[]).replace("[]", "NaN"): "cannot be read",
        "<tool_call>[1]</tool_call>": "it has no name",
        call("total"): "missing a required argument: 'numbers'",
        call("total", numbers=[], other=1): "unexpected keyword argument 'other'",
        call("<|im_end|>\ud800"): "there is no tool '<|im_end|>\\ud800', but note, meet",
        call("broken"): "KeyError: 'no such thing'",
        call("python", code=7): "`code` must be the program as a string",
    }
    batch = play(tools, Scripted(QWEN, *([turn, "7"] for turn in cases)))
    for row, expected in enumerate(cases.values()):
        (result,) = results_in(batch, row)
        assert result.startswith("Error: ") and expected in result
    assert {*batch["stop_reason"]} == {"done"} and {*batch["tool_errors"]} == {1}
    assert not (tmp_path / "touched").exists()


def test_arguments_take_their_declared_types_and_a_tool_needs_no_docstring(tools):
    turns = [
        call("total", numbers="[1, 2]", twice="false"),
        call("total", numbers=[1.0, "2"], twice=True),
    ]
    turns += [call("calculator", expression=each) for each in ("(48 - 19) * 2", "2 / 3", 5)]
    batch = play(tools, Scripted(QWEN, [*turns, "7"]))
    assert results_in(batch) == ["3", "6", "58", "0.6666666667", "5"]
    note, _, total, *_ = (each["function"] for each in batch.conversation(0).tools)
    assert note["parameters"]["properties"]["name"]["type"] == "string"
    assert (total["description"], total["parameters"]["required"]) == ("Add them up.", ["numbers"])


def test_python_runs_in_the_sandbox(tools, tmp_path):
    programs = [
        "print(6 * 7, map(str, []))",
        "print('before'); 1 / 0",
        f"open({str(tmp_path / 'out')!r}, 'w')",
        "while True: pass",
        "print('x' * 10**6)",
        *["import random; print(random.random())"] * 2,
    ]
    batch = play(tools, Scripted(QWEN, *([call("python", code=each), "7"] for each in programs)))
    right, raised, outside, endless, long, *drawn = (results_in(batch, n)[0] for n in range(7))
    assert (
        right == "42 <map object>" and "ZeroDivisionError" in raised and raised.endswith("\nbefore")
    )
    assert outside.startswith("Error: ") and not (tmp_path / "out").exists()
    assert endless == "Error: the program ran out of time"
    assert len(long) < 4100 and long.endswith("left out]") and drawn[0] == drawn[1]
    assert batch["tool_errors"] == [0, 1, 1, 1, 0, 0, 0] and not any(batch["fault"])


def test_an_environment_that_breaks_masks_that_episode_alone(world, folder, monkeypatch):
    faults = {
        "raise": ("error", r"raised ValueError: bad \x1b[31m state in step"),
        "sleep": ("timeout", "ran past rollout.step_timeout (0.5 s) in step"),
        "spin": ("timeout", "ran past rollout.step_timeout (0.5 s) in step"),
        "crash": ("error", "ended its process in step"),
        "flood": ("flood", "returned more text from step than rollout.max_observation_chars"),
        "nan": ("error", "gave nan as the reward"),
        "shape": ("error", "returned a tuple from step, and not (messages, reward, done)"),
        "role": ("error", "returned from step what is no list of messages"),
    }
    (folder / "closed").write_text("")
    scripts = [["pay1", each] for each in [*faults, "end"]]
    batch = play(
        with_limits(world, monkeypatch, step_timeout=0.5, max_faults=0.9), Scripted(QWEN, *scripts)
    )
    *broken, whole = scored(batch, folder)
    for (kind, words), reason, reward in zip(
        faults.values(), batch["stop_reason"], broken, strict=False
    ):
        assert reason == f"environment_{kind}" and reward.masked
        assert reward.status.startswith(f"fault: world.py:World {words}")
        assert met_a_limit(reward.status) == (kind != "error")
    assert (whole.reward, whole.masked) == (1.0, False)
    assert (folder / "closed").read_text() == "." * 6  # all but the three whose process is gone
    assert has_ended(int((folder / "child").read_text()))


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return not survivors([psutil.Process(pid)])
    return True


def test_what_an_episode_starts_ends_with_it(world, folder):
    play(world, Scripted(QWEN, ["leave"]))
    assert has_ended(int((folder / "child").read_text()))


def test_common_faults_stop_the_run_and_leave_no_process(world):
    play(world, Scripted(QWEN, ["raise"], ["end"]))
    family = psutil.Process().children(recursive=True)
    with pytest.raises(
        UserError, match=r"raised ValueError.* 2 of 3 episodes .*max_faults \(0\.5\)"
    ):
        play(world, Scripted(QWEN, ["raise"], ["raise"], ["end"]))
    assert len(psutil.Process().children(recursive=True)) <= len(family) - 2
    assert play(world, Scripted(QWEN, ["end"]))["stop_reason"] == ["done"]


def test_an_episode_that_never_opens_has_no_tokens_and_is_masked(world, folder, monkeypatch):
    monkeypatch.setattr(world, "params", world.params.changed("data", max_prompt_tokens=99))
    fine, long = problems_for(world.params, QWEN, ["3 + 4?", "3 + 4? " * 30])
    problems = [fine, fine, replace(fine, id="unlucky"), long]
    batch = play(world, Scripted(QWEN, ["end"]), problems)
    assert batch["stop_reason"] == ["done", "done", "environment_error", "prompt_too_long"]
    assert batch["length"][2:] == [0, 0]
    assert [each.masked for each in scored(batch, folder)] == [False, False, True, True]


def test_draws_from_the_global_random_are_the_same_at_any_concurrency(world, monkeypatch):
    def drawn(concurrency):
        limited = with_limits(world, monkeypatch, concurrency=concurrency)
        problems = problems_for(world.params, QWEN, ["a", "b"])
        sampler = Scripted(QWEN, *[["draw", "draw", "end"]] * 3)
        batch = play(limited, sampler, problems)
        assert list(map(len, sampler.batches)) == [6, 6, 6]  # turns go in step
        return [tuple(results_in(batch, row)) for row in range(6)]

    alone = drawn(1)
    assert alone == drawn(64) and len(set(alone[:3])) == len(set(alone[3:])) == 1
    assert alone[0] != alone[3] and alone[0][0] != alone[0][1]


def test_out_of_step_a_slow_environment_holds_up_only_its_own_episode(world):
    """The first cannot go on until the second has had three turns."""
    sampler = Scripted(QWEN, ["wait", "end"], ["draw", "draw", "signal"])
    sampler.engine_name = "vllm"
    batch = play(world, sampler)
    assert (batch["turns"], batch["fault"]) == ([2, 3], [None, None])


def test_more_episodes_than_fit_at_once_are_all_played(world):
    for engine in ("torch", "vllm"):
        sampler = Scripted(QWEN, ["draw", "end"], ["end"])
        sampler.engine_name, sampler.episodes_at_once = engine, lambda longest: 5
        batch = play(world, sampler, problems_for(world.params, QWEN, "abcde"))
        assert batch["turns"] == [2, 1] * 5 and max(map(len, sampler.batches)) <= 5


def test_the_summed_reward_is_the_tasks_and_none_leaves_the_last_turn_to_the_verifier(
    world, folder
):
    scripts = [["pay0.25", "pay0.5", "end"], ["pay3", "end"], ["pay-1", "calc(7)"]]
    scripts += [["draw", "calc(7)"], ["draw", "calc(8)"], ["pay0.1"] * 8]
    batch = play(world, Scripted(QWEN, *scripts))
    rewards = scored(batch, folder)
    assert [each.reward for each in rewards] == pytest.approx([0.75, 3, -1, 1, 0, 0.8])
    assert [each.score for each in rewards] == [0.75, 1, 0, 1, 0, 0.8]
    assert clipping_warning(rewards) and not clipping_warning(rewards[:1] + rewards[3:])
    assert "never shown" in results_in(batch) and "never" not in QWEN.decode(batch["token_ids"][0])
    assert scored(batch, folder, {"verify.truncated": "mask"})[-1].masked


def test_the_users_functions_see_the_episode_and_lengths_count_only_the_policys_tokens(
    world, folder
):
    (folder / "mine.py").write_text(
        "def grade(response, row):\n"
        "    return row['environment_reward'] / len(row['messages']) * (response == 'end')\n"
        "def ids(completions, completion_ids, **_):\n"
        "    return [len(ids) + 100 * len(c) for c, ids in zip(completions, completion_ids)]\n"
    )
    batch = play(world, Scripted(QWEN, ["pay1", "end"]))
    changes = {
        "verify.verifier": "mine.py:grade",
        "rollout.max_tokens": 10,
        "verify.length_buffer": 4,
    }
    changes |= {"verify.rewards": {"ids": {"function": "mine.py:ids", "style": "trl"}}}
    (reward,) = scored(batch, folder, changes)
    assert len(batch["token_ids"][0]) > 30
    assert reward.parts == {"task": 0.2, "ids": 409, "length": -0.75}


def test_a_class_for_trls_environment_factory_runs_as_it_is(tmp_path):
    shutil.copy(EXAMPLES / "counter.py", tmp_path)
    (tmp_path / "mine.py").write_text(
        "def count(environments, **_):\n    return [each.count for each in environments]\n"
    )
    with environments_for(tmp_path, {"rollout.environment": "counter.py:Counter"}) as made:
        problems = problems_for(made.params, QWEN, ["Go."], columns={"goal": 60})
        right = [call("add", amount=60), call("add", amount=50) + call("add", amount=10), "Done."]
        batch = play(made, Scripted(QWEN, right, [call("get_reward"), "Done."]), problems)
    episode = batch.conversation(0)
    assert [each["function"]["name"] for each in episode.tools] == ["add"]
    assert episode.messages[0]["content"] == "Go. Bring the counter from 0 to 60."
    assert results_in(batch) == ["Error: ValueError: at most 50 at a time", "50", "60"]
    counting = {"verify.rewards": {"count": {"function": "mine.py:count", "style": "trl"}}}
    parts = [each.parts for each in scored(batch, tmp_path, counting)]
    assert parts == [{"task": 1, "count": 60}, {"task": 0, "count": 0}]


def test_an_answer_that_is_no_gold_reaches_the_environment_as_it_is(tmp_path):
    code = "class World:\n def reset(self, row, seed): return repr(row['answer'])\n"
    code += " def step(self, message): return [], 1, True"
    with environments_for(tmp_path, {"rollout.environment": "w.py:World"}, w=code) as made:
        (problem,) = problems_for(made.params, QWEN, columns={"answer": [[1], [2]]})
        batch = play(made, Scripted(QWEN, ["7"]), [replace(problem, answer="")])
    assert batch.conversation(0).messages[0]["content"] == "[[1], [2]]"


def test_the_game_takes_three_turns_or_more_and_is_won_by_the_right_moves(tmp_path):
    class Player(Scripted):
        def _say(self, key, request, max_tokens):
            left = int(self.tokenizer.decode(request.prompt_ids).split("left: ")[-1].split(".")[0])
            self.scripts[key[1]].append(["pass", "3", str(left % 4)][key[1]])
            return super()._say(key, request, max_tokens)

    shutil.copy(EXAMPLES / "nim.py", tmp_path)
    tokenizer, changes = chat_tokenizer("smollm2"), {"rollout.environment": "nim.py:Nim"}
    with environments_for(tmp_path, changes | {"rollout.max_tokens": 2000}) as made:
        problems = problems_for(made.params, tokenizer, [""] * 6, columns={"stones": 13})
        batches = [
            play(made, Player(tokenizer, [], [], []), [p], seed=n) for n, p in enumerate(problems)
        ]
    idle, greedy, perfect = zip(*(each["environment_reward"] for each in batches), strict=True)
    assert set(idle) == {0} and min(greedy) == 0 and set(perfect) == {1}
    assert all(
        min(each["turns"]) >= 3 and each["stop_reason"][0] == "max_turns" for each in batches
    )


def test_the_calculator_answers_a_call_in_plain_text_beside_problems_with_no_environment(tmp_path):
    tokenizer = chat_tokenizer("smollm2")
    source = {"data.train": {"path": "a.jsonl", "environment": "builtin:calculator"}}
    with environments_for(tmp_path, source | {"rollout.stop": "="}) as made:
        (plain,) = problems_for(made.params, tokenizer)
        scripts = [["calc((3 + 4) * 1) =", "7"], ["calc(3 +", "8"]]
        problems = [replace(plain, environment="builtin:calculator"), plain]
        batch = play(made, Scripted(tokenizer, *scripts), problems)
    assert results_in(batch) + results_in(batch, 1) == [
        "7",
        "Error: the call has no closing bracket",
    ]
    assert batch["stop_reason"] == ["done", "done", "stop_string", "stop_token"]
    assert batch.conversation(2) is None and batch["text"][2] == "calc((3 + 4) * 1) ="


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent\nclass World: ...", "cannot be imported: ModuleNotFoundError"),
        ("class World: ...", "world.py:World cannot be used: it has no method reset"),
        ("class World:\n def reset(self, row): ...", r"both reset\(row, seed\) and step"),
        (
            "class World:\n def __init__(self, size): ...\n def reset(self, **row): ...",
            "raised TypeError.* as it was made",
        ),
        (
            "class World:\n def reset(self): ...\n def add(self, n): ...",
            "The tool add has no schema",
        ),
    ],
)
def test_what_is_no_environment_is_refused_with_the_cause(code, cause, tmp_path):
    made = environments_for(tmp_path, {"rollout.environment": "world.py:World"}, world=code)
    with made, pytest.raises(UserError, match=cause):
        play(made, Scripted(QWEN, ["7"]))
