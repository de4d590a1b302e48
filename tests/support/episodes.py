"""Tokenizers with real chat templates, and a sampler that says what a test tells it to."""

import textwrap
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.episodes.stage import Environments
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.rollout.engine import Completion, Request
from rlvr.stages.rollout.stage import sample_groups
from rlvr.stages.user_code import UserCode
from support.reference import plain_logprobs, settings
from support.tiny import tiny_model

EXAMPLES = Path(__file__).parents[2] / "examples" / "environments"
CHATML = ["<|im_end|>", "<|im_start|>"]
QWEN = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
LLAMA = ["<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"]
MARKERS = {
    "qwen3": (CHATML, QWEN),
    "qwen2_5": (CHATML, QWEN[2:4]),
    "qwen3_5_think": (CHATML, QWEN),
    "smollm2": (CHATML, []),
    "llama3": (LLAMA, []),
    "llama3_1": ([*LLAMA, "<|eom_id|>", "<|python_tag|>"], []),
    "mistral_medium_3_5": (["</s>", "<s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]"], []),
    "glm4moe": (["<|observation|>", "<|user|>", "<|assistant|>"], QWEN),
    "gemma3": (["<end_of_turn>", "<bos>", "<start_of_turn>"], []),
    "gptoss": (["<|call|>", "<|start|>", "<|end|>", "<|message|>", "<|channel|>"], []),
    None: (["<end>"], []),
}
"""By the template's name in TRL: the special tokens, the stop token first, and other added ones."""


@cache
def chat_tokenizer(family):
    """A token a byte, and one for `ab`."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [("a", "b")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special, added = MARKERS[family]
    backend.add_special_tokens(special)
    backend.add_tokens(added)
    names = {"eos_token": special[0], "bos_token": special[1] if family else None}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **names)
    if family:
        template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja")
        tokenizer.chat_template = template.read_text()
    return tokenizer


def save_chat_model(folder, family, architecture="llama", **changes):
    """With random weights, but for a liking for the stop token."""
    import torch

    tokenizer = chat_tokenizer(family)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048} | changes
    model = tiny_model(architecture, eos_token_id=tokenizer.eos_token_id, **sizes)
    with torch.no_grad():
        model.get_input_embeddings().weight[:, 0] = 0.5
        model.get_output_embeddings().weight[tokenizer.eos_token_id, 0] = 1.1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Scripted:
    """Sample i of each group says `scripts[i]`, a text or a list of ids for each turn."""

    engine_name, context_length = "torch", None

    def __init__(self, tokenizer, *scripts):
        self.tokenizer, self.scripts = tokenizer, scripts
        self.contexts = {}
        """For each episode, the ids that each of its turns was given."""
        self.batches = []

    def advance(self, turns, playing, temperature):
        self.batches += [list(turns)] if turns else []
        return {key: self._say(key, *turn) for key, turn in turns.items()}

    def _say(self, key, request, max_tokens):
        self.contexts.setdefault(key, []).append(request.prompt_ids)
        said = self.scripts[key[1]][len(self.contexts[key]) - 1]
        is_stop = isinstance(said, str) and said.endswith(request.stop or ("\0",))
        if isinstance(said, str):
            said = self.ids(said) + ([] if is_stop else [self.tokenizer.eos_token_id])
        ids, is_whole = said[:max_tokens], len(said) <= max_tokens
        return Completion.of(ids, [-1.0] * len(ids), is_whole, is_stop and is_whole)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def decode(self, completion):
        return completion.text(self.tokenizer)

    def episodes_at_once(self, longest):
        return 64

    def stop_tokens(self):
        added = self.tokenizer.get_added_vocab()
        return frozenset({self.tokenizer.eos_token_id, added.get("<|eom_id|>", -1)})


def problems_for(params, tokenizer, prompts=("What is 3 + 4?",), **fields):
    encoder, found = PromptEncoder(params.data, tokenizer), []
    for n, prompt in enumerate(prompts):
        entry = Entry(Problem(f"p{n}", "math", prompt, "7", **fields), "", SourceParams(path="-"))
        found.append(entry.changed(prompt_ids=next(encoder.encode([entry])).ids).problem)
    return found


def environments_for(folder, changes=None, **files):
    """`files` are the user's, such as `world="..."` for world.py."""
    for name, text in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    params = settings({"rollout.max_tokens": 900, "data.max_prompt_tokens": 4000} | (changes or {}))
    return Environments(params, UserCode(folder))


def play(environments, sampler, problems=None, size=None, seed=0):
    rollout = environments.params.rollout
    return sample_groups(
        sampler,
        problems or problems_for(environments.params, sampler.tokenizer),
        group_size=size or len(sampler.scripts),
        max_tokens=rollout.max_tokens,
        temperature=rollout.temperature,
        seed=seed,
        stop=rollout.stop,
        play=environments.play,
    )


def results_in(batch, row=0):
    return [m["content"] for m in batch.conversation(row).replies if m["role"] != "assistant"]


def largest_gap(model, batch, temperature=1.0):
    """Between the stored log-probs and a plain forward pass over the stored ids."""
    import torch

    rows = list(batch)
    with torch.no_grad():
        expected = plain_logprobs(model, rows, temperature)
    pairs = zip(rows, expected, strict=True)
    return max(np.abs(row.logprobs - e.numpy())[row.loss_mask].max() for row, e in pairs)


def check_stop_strings(worker):
    """On the tiny tokenizer with a token `12`. `+1` is split over two, and may end inside one."""
    stops, tokenizer, endings = ("+1", "=="), worker.tokenizer, set()
    free = worker.sample([Request([2, 3], seed) for seed in range(96)], 12, 1.0)
    stopped = worker.sample([Request([2, 3], seed, stop=stops) for seed in range(96)], 12, 1.0)
    for whole, found in zip(free, stopped, strict=True):
        ids = whole.token_ids.tolist()
        texts = (tokenizer.decode(ids[:n]) for n in range(1, len(ids) + 1))
        end = next((n for n, t in enumerate(texts, 1) if any(s in t for s in stops)), None)
        assert found.token_ids.tolist() == ids[:end]
        assert np.allclose(found.logprobs, whole.logprobs[:end], atol=1e-4)
        assert found.stop_reason == ("stop_string" if end else whole.stop_reason)
        if end:
            assert found.finished and worker.decode(found) == tokenizer.decode(ids[:end])
            endings.add(tokenizer.decode(ids[end - 1]))
    assert endings == {"1", "12", "="}


TALKER = """
import random

class Talker:
    '''Answers with a random amount of text. It ends an episode after two to four turns.'''

    def reset(self, row, seed):
        self.turns = 0

    def step(self, message):
        with open("steps.log", "a") as log:
            log.write(".")
        self.turns += 1
        size = len(message["content"].encode())
        role = "tool" if self.turns % 2 else "user"
        said = [{"role": role, "content": "x" * (random.randrange(9) + size)}]
        return said, size % 3 / 8, self.turns >= 2 + size % 3
"""
TALKING = {
    "rollout.environment": "talker.py:Talker",
    "rollout.turn_tokens": 6,
    "rollout.max_tokens": 400,
    "rollout.stop": ["!", "?"],
}


def talk_with(sampler, folder, family="qwen3"):
    """Three groups of four episodes with `Talker`."""
    tokenizer = chat_tokenizer(family)
    with environments_for(folder, TALKING, talker=TALKER) as environments:
        problems = problems_for(environments.params, tokenizer, ["a", "bb", "ccc"])
        return play(environments, sampler, problems, size=4)


def talking_workspace(new_workspace, changes=None):
    """A tiny workspace whose model has Qwen3's template, and talks to `Talker`."""
    workspace = new_workspace(TALKING | {"verify.verifier": "auto"} | (changes or {}))
    save_chat_model(workspace / "model", "qwen3")
    (workspace / "talker.py").write_text(TALKER)
    return workspace
