import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.params.data import DataParams, SourceParams
from rlvr.stages.prepare.reading import read_entries
from rlvr.stages.prepare.stage import LEFT_OUT, Later, prepare


@pytest.fixture(scope="session")
def byte_tokenizer():
    """Makes a tokenizer with one token per byte, which puts `around` every text."""

    def make(template=None, around="$A"):
        words = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        backend = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.post_processor = processors.TemplateProcessing(
            single=around, special_tokens=[("<s>", 0), ("</s>", 1)]
        )
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
        )

    return make


@pytest.fixture
def jsonl(tmp_path):
    """Writes rows, each a dict or a (question, answer), and returns the file's name."""

    def write(name, rows):
        rows = [r if isinstance(r, dict) else {"question": r[0], "answer": r[1]} for r in rows]
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name

    return write


class Prepared:
    def __init__(self, out, lines):
        self.out, self.lines = out, lines
        self.left_out = [json.loads(line) for line in (out / LEFT_OUT).read_text().splitlines()]
        self.reasons = [(row["set"], row["where"], row["reason"]) for row in self.left_out]

    def problems(self, name="train"):
        return ProblemSet(self.out / f"{name}.parquet").all()

    def prompts(self, name="train"):
        return [problem.prompt for problem in self.problems(name)]


@pytest.fixture
def run_prepare(tmp_path, byte_tokenizer):
    def run(
        tokenizer=None, check=lambda ps: [None] * len(ps), needs_gold=True, then=None, **settings
    ):
        data, out = DataParams(**{"holdout": 0, **settings}), tmp_path / "problems"
        tokenizer = tokenizer or byte_tokenizer()
        later = [Later(after, source, check, needs_gold) for after, source in (then or {}).items()]
        return Prepared(
            out, prepare(data, tokenizer, check, tmp_path, out, needs_gold=needs_gold, later=later)
        )

    return run


@pytest.fixture
def read(tmp_path, jsonl):
    """Reads rows, or a table's text, and returns the entries and the warnings as one text."""

    def run(rows, needs_gold=True, **source):
        if isinstance(rows, str):
            (tmp_path / (path := source.pop("path", "a.csv"))).write_text(rows)
        else:
            path = jsonl("a.jsonl", rows)
        spec, warnings = SourceParams(path=path, **source), []
        entries = list(read_entries(spec, tmp_path, needs_gold=needs_gold, warn=warnings.append))
        return entries, "\n".join(warnings)

    return run
