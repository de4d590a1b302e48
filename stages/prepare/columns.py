"""The names under which published data sets keep their prompts, answers and ids, best first."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

PROMPTS = ("problem", "question", "prompt", "messages", "query", "instruction", "input")
CHATS = ("prompt", "messages")
ANSWERS = (
    "final_answer",
    "answer",
    "reward_model.ground_truth",
    "ground_truth",
    "expected_answer",
    "correct_answer",
    "gold_answer",
    "gold",
    "target",
    "solution",
    "label",
)
IDS = ("id", "task_id", "unique_id", "problem_id", "question_id", "uid", "uuid", "idx")
KNOWN = frozenset({*PROMPTS, *ANSWERS, *IDS, "response"})
ABSENT: Any = object()


@lru_cache(maxsize=4096)
def normal_name(name: str) -> str:
    """` Final Answer ` and `finalAnswer` are both `final_answer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.replace("\ufeff", "").strip())
    return re.sub(r"[\s-]+", "_", words).casefold()


def with_known_names(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Respell the known columns. The others keep the names that the user's rewards expect."""
    return {
        name if (name := normal_name(key)) in KNOWN and name not in cells else key: value
        for key, value in cells.items()
    }


def own_name(cells: Mapping[str, Any], column: str) -> str:
    """How this row spells a column that the user named."""
    if column in cells:
        return column
    return next((key for key in cells if normal_name(key) == normal_name(column)), column)


def lookup(cells: Mapping[str, Any], column: str) -> Any:
    """A cell, or ABSENT. A dot reaches into a nested column."""
    if column in cells:
        return cells[column]
    outer, dot, inner = column.partition(".")
    return lookup(cells[outer], inner) if dot and isinstance(cells.get(outer), dict) else ABSENT


def present(cells: Mapping[str, Any], columns: Iterable[str]) -> list[str]:
    """Those of `columns` that the row has; null ones last, as merged tables have many."""
    found = [column for column in columns if lookup(cells, column) is not ABSENT]
    return sorted(found, key=lambda column: lookup(cells, column) is None)
