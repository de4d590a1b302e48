"""Groups are graded while others still sample, and no result depends on that."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from rlvr.stages.artifacts.batch import Batch, Rollout
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.verify import VerifyParams
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.code import jobs
from rlvr.stages.verify.outages import Retries
from rlvr.stages.verify.stage import begin_scoring, score_rollouts
from rlvr.stages.verify.verifier import Verifier
from support.processes import survivors, until
from support.workspaces import contents, train_here

FUNCTIONS = """
import asyncio, time

def noted(response):
    with open("calls", "a") as file:
        print(repr(response), file=file)

def moody(response, row):
    noted(response)
    return 1 / ("4" not in response)

def ranks(completions, **others):
    noted(completions)
    return [sorted(completions).index(each) for each in completions]

inside = set()

async def meets(response, row):
    inside.add(response)
    while len(inside) < 4:
        await asyncio.sleep(0.001)
    return 1

def hangs(response, row):
    noted(response)
    time.sleep(600)

def grade(response, row):
    noted(response)
    return response.strip().endswith(row["answer"])
"""
PROBLEM = Problem("p", "math", "1+1=", "2")
TEXTS = ["2", r"\boxed{\sqrt{4}}", "3", r"\boxed{\frac{\pi}{\pi}+1}", "5", "no"]


def groups(*numbers):
    one, rows = np.ones(1, np.int32), []
    for group, sample in ((group, sample) for group in numbers for sample in (0, 1)):
        text = TEXTS[2 * group + sample]
        rows.append(Rollout(1, group, sample, "p", one, one, one * 0.0, text, True, one > 0))
    return Batch.of(rows), [PROBLEM] * len(rows)


def verifier_with(folder, **rewards):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(FUNCTIONS)
    named = {name: {"function": f"mine.py:{name}"} | each for name, each in rewards.items()}
    return Verifier(VerifyParams(rewards=named), UserCode(folder), workers=2)


def calls(folder):
    return sorted((folder / "calls").read_text().splitlines())


def test_rewards_and_calls_are_the_same_whichever_groups_came_early(tmp_path):
    found = []
    for number, early in enumerate([[], [[1]], [[2], [0, 1]]]):
        folder = tmp_path / str(number)
        with verifier_with(folder, moody={"retries": 1}, ranks={"style": "trl"}) as verifier:
            for numbers in early:
                begin_scoring(*groups(*numbers), verifier)
            with verifier.functions.retrying(Retries(0, True, print)):
                found.append((score_rollouts(*groups(0, 1, 2), verifier, 4), calls(folder)))
    rewards = found[0][0]
    assert [each.correct for each in rewards] == [True, True, False, True, False, False]
    assert [each.masked for each in rewards] == [False, True, False, False, False, False]
    assert found[1] == found[2] == found[0]


def test_later_groups_do_not_queue_behind_a_call_that_waits(tmp_path):
    with verifier_with(tmp_path, meets={"concurrency": 8}) as verifier:
        begin_scoring(*groups(0), verifier)
        rewards = score_rollouts(*groups(0, 1), verifier, 4)
    assert [each.parts["meets"] for each in rewards] == [1] * 4


@pytest.mark.parametrize("concurrency", [1, 8])
def test_closing_ends_the_calls_under_way(tmp_path, concurrency):
    before = set(psutil.Process().children())
    verifier = verifier_with(tmp_path, hangs={"concurrency": concurrency, "timeout": 500})
    for group in range(3):
        begin_scoring(*groups(group), verifier)
    until((tmp_path / "calls").exists)
    started = set(psutil.Process().children()) - before
    with ThreadPoolExecutor(1) as thread:
        thread.submit(verifier.close).result(timeout=60)
    assert started and survivors(started | set(psutil.Process().children()) - before) == []


def test_responses_are_parsed_as_python_one_at_a_time(monkeypatch):
    inside, most = [], []

    def parse(source):
        inside.append(source)
        time.sleep(0.01)
        most.append(len(inside))
        inside.pop()

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as threads:
        patch.setattr("ast.parse", parse)
        list(threads.map(jobs._is_python, ["x = 1"] * 8))
    assert set(most) == {1}


def test_a_run_grades_while_it_samples(new_workspace, plain_flows, monkeypatch):
    changes = {"verify.verifier": "mine.py:grade", "rollout.max_tokens": 48, "train.iterations": 1}
    late, early = (new_workspace(changes | {"rollout.group_size": 2}) for _ in range(2))
    for workspace in (late, early):
        (workspace / "mine.py").write_text(FUNCTIONS)
    sample, graded_meanwhile = TorchEngine.sample, threading.Event()

    def holding_back(engine, *given):
        completions = sample(engine, *given)
        until((early / "calls").exists)
        graded_meanwhile.set()
        return completions

    monkeypatch.setattr(TorchEngine, "sample", lambda engine, *given: sample(engine, *given[:3]))
    train_here(late)
    monkeypatch.setattr(TorchEngine, "sample", holding_back)
    train_here(early)
    assert graded_meanwhile.is_set() and calls(early) == calls(late)
    assert contents(early / "artifacts") == contents(late / "artifacts")
