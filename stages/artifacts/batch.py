"""Rollouts as one batch of arrays, from the engine to the loss.

A sample is prompt ids, then tokens with a `loss_mask` and aligned log-probs. In a single turn the
mask is all true. An episode has observations among its tokens, and a `Conversation` beside them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlvr.stages.artifacts.tables import outline, read_table, write_table

Ids = NDArray[np.int32]
Logprobs = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Rollout(NamedTuple):
    """One row. Its arrays are views of the batch's."""

    iteration: int
    group: int
    sample: int
    problem_id: str
    prompt_ids: Ids
    token_ids: Ids
    """The truth: everything after the prompt. A finished response ends with its stop token."""
    logprobs: Logprobs
    """The sampler's, after temperature."""
    text: str
    """Of the last turn, for verifiers and people; never tokenised again."""
    finished: bool
    loss_mask: Mask
    """True where the policy chose the token. Elsewhere the log-prob is 0."""


class Conversation(NamedTuple):
    """What is stored of an episode beside its tokens, so that no later stage needs its tools."""

    messages: list[dict[str, Any]]
    """All that the model saw and wrote, and last what came with `done` or found no room."""
    prompt_messages: int
    """So many of them are the prompt."""
    tools: list[dict[str, Any]]
    """The schemas that the chat template was given."""
    environment_reward: float | None
    """The sum; None if no step gave one."""
    environment_state: dict[str, Any]
    """For a class in TRL's form, its public attributes at the end."""
    tool_calls: int
    tool_errors: int
    fault: str | None
    """How the environment broke. Such an episode is masked, and may have no tokens."""
    opens_think: bool
    """The last turn began inside reasoning."""

    @property
    def replies(self) -> list[dict[str, Any]]:
        """The messages after the prompt."""
        return self.messages[self.prompt_messages :]


COLUMNS = {
    "iteration": pa.int32(),
    "group": pa.int32(),
    "sample": pa.int32(),
    "problem_id": pa.string(),
    "prompt_ids": pa.list_(pa.int32()),
    "token_ids": pa.list_(pa.int32()),
    "logprobs": pa.list_(pa.float32()),
    "text": pa.string(),
    "finished": pa.bool_(),
    "loss_mask": pa.list_(pa.bool_()),
    "length": pa.int32(),  # of the policy's own tokens, for stages that need no more of them
    "turns": pa.int32(),
    "stop_reason": pa.string(),
}
VERSION = "policy_version"
"""In training, the number of iterations behind the policy that drew the sample."""
CONVERSATION = {
    "messages": pa.large_string(),
    "prompt_messages": pa.int32(),
    "tools": pa.large_string(),
    "environment_reward": pa.float64(),
    "environment_state": pa.large_string(),
    "tool_calls": pa.int32(),
    "tool_errors": pa.int32(),
    "fault": pa.string(),
    "opens_think": pa.bool_(),
}
"""Only a draw with episodes has these. They are null in the row of a single turn."""
JSON_COLUMNS = ("messages", "tools", "environment_state")
WRITING = {
    "row_group_size": 256,  # the writer holds several copies of a row group
    "compression": "lz4",  # zstd's files are a fifth smaller, and take half as long again to write
    "use_dictionary": False,
    "write_statistics": False,
}


class Batch:
    """`batch[name]` is a column. Stored draws are read a column at a time, and each only once."""

    def __init__(self, *draws: Path | pa.Table, held: Mapping[Path, pa.Table] = {}) -> None:
        """`held` has the tables that this process wrote, which it need not read back."""
        self._draws, self._held = draws, held
        self._columns: dict[str, list[Any]] = {}

    @classmethod
    def of(
        cls,
        rollouts: Sequence[Rollout],
        conversations: Sequence[Conversation | None] = (),
        **known: list[Any],
    ) -> "Batch":
        """`known` are `turns` and `stop_reason`, where the rows do not tell."""
        columns = {name: [getattr(row, name) for row in rollouts] for name in Rollout._fields}
        columns |= _single_turn(
            list(map(np.count_nonzero, columns["loss_mask"])), columns["finished"]
        )
        columns |= known
        arrays = {name: _array(columns[name], kind) for name, kind in COLUMNS.items()}
        for name, kind in CONVERSATION.items() if any(conversations) else ():
            arrays[name] = pa.array([_stored(each, name) for each in conversations], kind)
        return cls(pa.table(arrays))

    def drawn_by(self, version: int) -> "Batch":
        (table,) = self._draws
        assert isinstance(table, pa.Table)
        return Batch(table.append_column(VERSION, pa.array([version] * len(table), pa.int32())))

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._columns:
            self._columns[name] = self._column(name)
        return self._columns[name]

    def __len__(self) -> int:
        return len(self["group"])

    def __iter__(self) -> Iterator[Rollout]:
        return map(Rollout, *(self[name] for name in Rollout._fields))

    def __reduce__(self) -> tuple[type["Batch"], tuple[Path | pa.Table, ...]]:
        """Another process gets the paths, and reads for itself."""
        return Batch, self._draws

    def conversation(self, row: int) -> Conversation | None:
        """None for a single turn with no environment."""
        if self["prompt_messages"][row] is None:
            return None
        cells = {name: self[name][row] for name in CONVERSATION}
        return Conversation(**cells | {name: json.loads(cells[name]) for name in JSON_COLUMNS})

    def _column(self, name: str) -> list[Any]:
        if name == "loss_mask" and self["length"] == list(map(len, self["token_ids"])):
            every = np.ones(max(self["length"], default=0), bool)  # so there is nothing to read
            return [every[:length] for length in self["length"]]
        return [value for draw in self._draws for value in self._read(draw, name)]

    def write(self, path: Path, fingerprint: str, **facts: Any) -> pa.Table:
        (table,) = self._draws
        write_table(path, table, fingerprint, WRITING, **facts)
        return table

    def _read(self, draw: Path | pa.Table, name: str) -> list[Any]:
        table = self._held.get(draw, draw) if isinstance(draw, Path) else draw
        if name in CONVERSATION:
            names, rows = (
                outline(table) if isinstance(table, Path) else (table.column_names, len(table))
            )
            if name not in names:
                return [None] * rows
        if isinstance(table, Path):
            table, _ = read_table(table, [name])
        if name not in table.column_names:
            return _single_turn(
                list(map(len, self._read(draw, "token_ids"))), self._read(draw, "finished")
            )[name]
        if not pa.types.is_list(table[name].type):
            return list(table[name].to_pylist())
        arrays = []
        for chunk in table[name].chunks:
            values = chunk.values.to_numpy(zero_copy_only=False)
            arrays += [values[start:stop] for start, stop in pairwise(chunk.offsets.to_pylist())]
        return arrays


def _single_turn(lengths: list[Any], finished: Sequence[bool]) -> dict[str, list[Any]]:
    """These, and the loss mask, are the columns that format 1 lacks."""
    return {
        "length": lengths,
        "turns": [1] * len(lengths),
        "stop_reason": ["stop_token" if each else "max_tokens" for each in finished],
    }


def _stored(conversation: Conversation | None, name: str) -> Any:
    if conversation is None:
        return None
    value = getattr(conversation, name)
    return json.dumps(value) if name in JSON_COLUMNS else value


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if not (values and pa.types.is_list(kind)):
        return pa.array(values, kind)
    offsets = np.cumsum([0, *map(len, values)])
    flat = pa.array(np.concatenate(values), kind.value_type)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), flat)
