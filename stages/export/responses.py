"""Correct responses as chat rows, in the layouts that TRL's `SFTTrainer` reads."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlvr.stages.artifacts.atomic import replacing
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.framing import framed_messages
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.verify.marks import REASONING

Row = dict[str, Any]
Messages = list[dict[str, str]]
SUFFIXES = (".jsonl", ".parquet")
ROW_GROUP = 1024


def opening(problem: Problem, sources: Sequence[SourceParams], encoder: PromptEncoder) -> Messages:
    """The chat as the model saw it. Its last message is the start of the assistant's, if any.

    A stored problem does not name its source, whose template may frame it. So each is tried.
    """
    for source in sources:
        entry = Entry(problem, f"problem {problem.id}", source)
        if next(encoder.encode([entry])).ids != problem.prompt_ids:
            continue
        messages = framed_messages(entry, encoder.data)
        if messages[-1]["role"] == "assistant":
            return messages
        return [
            *messages,
            {"role": "assistant", "content": _opened(problem, encoder.render(entry))},
        ]
    raise UserError(
        f"The model and `data` of params.yaml no longer give the prompt that problem {problem.id} "
        "was trained with. Put them back as they were for this run."
    )


def chat_row(start: Messages, response: str, split_prompt: bool) -> Row:
    *prompt, begun = start
    reply = [begun | {"content": begun["content"] + response}]
    return {"prompt": prompt, "completion": reply} if split_prompt else {"messages": prompt + reply}


def write_rows(path: Path, rows: Iterable[Row]) -> int:
    """Returns how many. With none, no file is made."""
    rows, count = iter(rows), 0
    if not (batch := list(islice(rows, ROW_GROUP))):
        return 0
    schema = pa.Table.from_pylist(batch).schema
    with replacing(path) as partial:
        is_table = path.suffix.lower() == ".parquet"
        with pq.ParquetWriter(partial, schema) if is_table else partial.open("w") as file:
            while batch:
                if is_table:
                    file.write(pa.Table.from_pylist(batch, schema))
                else:
                    file.writelines(f"{json.dumps(row)}\n" for row in batch)
                count, batch = count + len(batch), list(islice(rows, ROW_GROUP))
    return count


def _opened(problem: Problem, prompt: str) -> str:
    """The mark of reasoning that the chat template wrote, and that the response closes."""
    marks = [*REASONING, *(pair[0] for pair in problem.marks.reasoning)]
    return prompt[max(map(prompt.rfind, marks)) :] if problem.opens_think else ""
