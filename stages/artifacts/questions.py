"""What a person needs of a problem to read its samples.

A journal keeps these, since artifacts/problems/ goes on to hold another run's problems.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rlvr.stages.artifacts.problems import Prompt, training_sets
from rlvr.stages.artifacts.tables import read_header, read_table, write_table

COLUMNS = ["id", "prompt", "answer"]


class Question(NamedTuple):
    id: str
    prompt: str
    answer: str


def keep_questions(problems: Path, target: Path) -> None:
    write_table(target, _read(problems), read_header(problems)["fingerprint"])


def _read(problems: Path) -> pa.Table:
    return pa.concat_tables(read_table(path, COLUMNS)[0] for path in training_sets(problems))


class Questions:
    """From a journal's file or a set of problems. With neither, a question has only its id."""

    def __init__(self, path: Path | None) -> None:
        self._table = _read(path) if path else None

    def with_ids(self, ids: Iterable[str]) -> list[Question]:
        ids, found = list(ids), {}
        if self._table is not None:
            wanted = pc.is_in(self._table["id"], pa.array(ids, pa.string()))
            for id, prompt, answer in map(dict.values, self._table.filter(wanted).to_pylist()):
                found[id] = Question(id, _as_text(json.loads(prompt)), answer)
        return [found.get(id, Question(id, "(not stored with this run)", "")) for id in ids]


def _as_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    if len(prompt) == 1:
        return prompt[0]["content"]
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)
