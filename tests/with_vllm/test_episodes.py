"""Episodes and stop strings on the real vLLM."""

from contextlib import closing

import pytest

from rlvr.stages.update.batch import TrainingBatch
from rlvr.stages.worker.start import start_worker
from support.episodes import (
    TALKER,
    TALKING,
    chat_tokenizer,
    check_stop_strings,
    environments_for,
    largest_gap,
    play,
    problems_for,
    save_chat_model,
)
from support.on_vllm import SHAPE, VLLM
from support.reference import settings
from support.tiny import save_tiny_model

pytestmark = pytest.mark.vllm
WAITING = """
import os, time
from talker import Talker

class Waiting(Talker):
    '''The first problem's steps wait until an episode of the second has ended.'''

    def reset(self, row, seed):
        self.turns, self.id = 0, row["id"]

    def step(self, message):
        while self.id == "p0" and not os.path.exists("ended"):
            time.sleep(0.01)
        return super().step(message)

    def close(self):
        open("ended", "w").close()
"""


@pytest.mark.parametrize("family", ["qwen3", "llama3_1"])
def test_stored_logprobs_match_a_plain_pass_and_a_slow_tool_holds_up_no_other(family, tmp_path):
    tokenizer = chat_tokenizer(family)
    changes = VLLM | TALKING | {"rollout.environment": "waiting.py:Waiting"}
    changes |= {"data.max_prompt_tokens": 600, "rollout.temperature": 0.8}
    model = save_chat_model(tmp_path / "model", family, **SHAPE)
    with (
        environments_for(tmp_path, changes, talker=TALKER, waiting=WAITING) as made,
        closing(start_worker(made.params, model)) as worker,
    ):
        problems = problems_for(made.params, tokenizer, ["a", "long " * 60])
        for _ in range(2):  # the second time, the cache holds turns of other weights
            batch = play(made, worker, problems, size=6)
            assert not any(batch["fault"]) and min(batch["turns"]) >= 2
            assert largest_gap(worker.policy.model, batch, 0.8) < 1e-3
            advantages = {row: row % 3 - 1.0 for row in range(len(batch))}
            assert worker.update(TrainingBatch(batch, advantages, True))["mismatch"] < 1e-4
            worker.use_version(worker.version)
        assert largest_gap(worker.policy.model, batch, 0.8) > 0.05


def test_a_stop_string_ends_the_turn_as_on_the_torch_engine(tmp_path):
    folder = save_tiny_model(tmp_path, merges=[("1", "2")], vocab_size=9, **SHAPE)
    with closing(start_worker(settings(VLLM), folder)) as worker:
        check_stop_strings(worker)
