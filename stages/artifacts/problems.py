"""Problems, as prepare stores them for every later stage."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rlvr.stages.artifacts.tables import read_table, write_table

Prompt = str | list[dict[str, str]]
"""Plain text, or chat messages with `role` and `content`."""
Task = Literal["math", "code", "choice", "countdown", "knights"]
"""Which built-in verifier grades a problem."""


class Marks(NamedTuple):
    """How one model marks its text, where that differs from the usual ways."""

    reasoning: tuple[tuple[str, str], ...] = ()
    """Pairs of an opening and a closing mark."""
    turn_ends: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    id: str
    """Unique within its set, and the same wherever the file lies."""
    task: Task
    prompt: Prompt
    answer: str
    """The gold answer as text; empty for code."""
    checks: dict[str, Any] = field(default_factory=dict)
    """What else the verifier needs: a `tolerance` for math, the tests for code, the `options`
    of a choice, Countdown's `numbers` and `target`, the `roles` of knights and knaves;
    and `data.prefill`, where it opens the response."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The row's other columns, as plain JSON data."""
    prompt_ids: list[int] = field(default_factory=list)
    """Empty until a tokenizer has seen the prompt."""
    opens_think: bool = False
    """The rendered prompt leaves `<think>` or the like open, so a response starts inside it."""
    marks: Marks = field(default_factory=Marks)
    """Those of the tokenizer that made `prompt_ids`, and so the same throughout a set."""
    source: str | None = None
    """The name of the source that it came from, in a set of several."""
    verifier: str | None = None
    """That source's own, in place of `verify.verifier`."""
    environment: str | None = None
    """Likewise in place of `rollout.environment`."""
    replaced: dict[str, Any] = field(default_factory=dict, compare=False)
    """The cells that `id`, `prompt` and `answer` were read from, for TRL's and verl's rewards.
    They are in no fingerprint, so such a reward can join a run that began without them."""


SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "task": pa.string(),
        "prompt": pa.large_string(),
        "answer": pa.large_string(),
        "checks": pa.large_string(),
        "columns": pa.large_string(),
        "prompt_ids": pa.large_list(pa.int32()),
        "opens_think": pa.bool_(),
        "replaced": pa.large_string(),
    }
)
JSON_COLUMNS = ("prompt", "checks", "columns", "replaced")
OF_THE_SOURCE = ("source", "verifier", "environment")
"""Columns that a file has only if some problem fills them."""


def later_set(train: Path, after: int) -> Path:
    """Where the training problems lie that a change brings in after that iteration."""
    return train.with_suffix("") / f"{after:04}.parquet"


def training_sets(train: Path) -> list[Path]:
    """That file, and those of the changes. An id means one problem throughout them."""
    return [train, *sorted(train.with_suffix("").glob("[0-9]*.parquet"))]


def write_problems(
    path: Path, problems: Iterable[Problem], weights: Mapping[str, float] = {}, **facts: Any
) -> None:
    """The fingerprint is the content's, so settings that change no problem rerun no later stage.

    Marks belong to the model, which has an identity of its own: they go in the header.
    Which source a problem came from counts only under `weights`, where it decides the draws.
    """
    columns: dict[str, list[Any]] = {name: [] for name in SCHEMA.names}
    origins: dict[str, list[str | None]] = {name: [] for name in OF_THE_SOURCE}
    content = hashlib.sha256()
    for problem in problems:
        row = vars(problem) | {name: json.dumps(getattr(problem, name)) for name in JSON_COLUMNS}
        for name, values in origins.items():
            values.append(row.pop(name))
        if any(row.pop("marks")):
            facts["marks"] = problem.marks._asdict()
        columns["replaced"].append(row.pop("replaced"))
        content.update(json.dumps(row).encode())
        for name, value in row.items():
            columns[name].append(value)
    table = pa.table(columns, SCHEMA)
    for name, values in origins.items():
        if any(values):
            table = table.append_column(name, pa.array(values, pa.string()))
    if any(origins["verifier"]):
        content.update(json.dumps(origins["verifier"]).encode())
    if any(origins["environment"]):
        content.update(json.dumps({"environment": origins["environment"]}).encode())
    if weights:
        facts["weights"] = dict(weights)
        content.update(json.dumps([origins["source"], facts["weights"]]).encode())
    write_table(path, table, content.hexdigest()[:16], **facts)


class ProblemSet:
    """A stored set. Rows stay in Arrow until asked for, so a large set costs little."""

    def __init__(self, path: Path) -> None:
        self._table, self.header = read_table(path)
        self.fingerprint: str = self.header["fingerprint"]
        marks = self.header.get("marks", Marks()._asdict())
        self._marks = Marks(tuple(map(tuple, marks["reasoning"])), tuple(marks["turn_ends"]))

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def sources(self) -> dict[str, list[int]]:
        """Each source's row numbers, in the order of the settings. Empty for a single source."""
        rows: dict[str, list[int]] = {}
        if "source" in self._table.column_names:
            for index, name in enumerate(self._table["source"].to_pylist()):
                rows.setdefault(name, []).append(index)
        return rows

    @property
    def weights(self) -> dict[str, float]:
        """One for each of `sources`, not normalised. Empty unless the user gave any."""
        given = self.header.get("weights")
        return {name: given[name] for name in self.sources} if given else {}

    def longest_prompt(self) -> int:
        return int(pc.max(pc.list_value_length(self._table["prompt_ids"])).as_py() or 0)

    def at(self, indices: Iterable[int]) -> list[Problem]:
        rows = (self._table.slice(index, 1).to_pylist()[0] for index in indices)
        encoded = [key for key in JSON_COLUMNS if key in self._table.column_names]
        return [
            Problem(**row | {key: json.loads(row[key]) for key in encoded}, marks=self._marks)
            for row in rows
        ]

    def all(self) -> list[Problem]:
        return self.at(range(len(self)))

    def with_ids(self, ids: Sequence[str]) -> list[Problem]:
        """One problem per id; a repeated id gives the same object."""
        distinct = list(dict.fromkeys(ids))
        found = dict(zip(distinct, self.at(self._index[id] for id in distinct), strict=True))
        return [found[id] for id in ids]

    @cached_property
    def _index(self) -> dict[str, int]:
        return {id: index for index, id in enumerate(self._table["id"].to_pylist())}
