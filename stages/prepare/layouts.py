"""From a row, in any of the layouts that data sets are published in, to a problem."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.problems import Problem, Prompt
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare import columns
from rlvr.stages.prepare.code_layouts import read_code_problem
from rlvr.stages.prepare.gold import Gold, as_text, gold_answer
from rlvr.stages.prepare.row_template import RowTemplate, row_template
from rlvr.stages.prepare.rows import Row, plain

SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    """A problem on its way from a file to a stored set."""

    problem: Problem
    where: str
    source: SourceParams
    fault: str | None = None
    """Why the row cannot be used."""
    doubt: str | None = None
    """Why its gold may be incomplete. Such a row is evaluated as published, but not trained on."""

    @cached_property
    def key(self) -> str:
        return content_key(self.problem.prompt)

    def changed(self, **fields: Any) -> "Entry":
        return replace(self, problem=replace(self.problem, **fields))


def as_messages(prompt: Prompt) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def content_key(prompt: Prompt) -> str:
    """Equal for prompts that differ only in white space, or in being plain text or a message."""
    return digest([" ".join(message["content"].split()) for message in as_messages(prompt)])


class Layout:
    """Reads the rows of one file."""

    def __init__(self, source: SourceParams, *, needs_gold: bool, needs_prompt: bool) -> None:
        self.source, self.needs_gold, self.needs_prompt = source, needs_gold, needs_prompt
        self.template = row_template(source.row_template) if source.row_template else None
        self.found: set[str] = set()
        self.missing: dict[str, str] = {}

    def require_columns(self) -> None:
        """A column that no row so far has means a wrong layout, and not just a bad row."""
        for what, message in self.missing.items():
            if what not in self.found:
                raise UserError(message)

    def read(self, row: Row) -> Entry:
        row = row._replace(cells=columns.with_known_names(row.cells))
        used: set[str] = set()
        code = self._code(row, used)
        problem, fault, doubt = (*code, None) if code else self._math(row, used)
        id = self._own_id(row, used) or (
            content_key(problem.prompt) if problem.prompt else digest(plain(row.cells))
        )
        texts = (id, problem.answer, *(part["content"] for part in as_messages(problem.prompt)))
        if any(not text.isascii() and SURROGATE.search(text) for text in texts):
            fault = r"the text holds half of a character (a lone \ud800 to \udfff)"
        others = {name: plain(value) for name, value in row.cells.items() if name not in used}
        return Entry(replace(problem, id=id, columns=others), row.where, self.source, fault, doubt)

    def _code(self, row: Row, used: set[str]) -> tuple[Problem, str | None] | None:
        if self.source.answer_column:
            return None
        try:
            code = read_code_problem(row.cells)
        except ValueError as error:
            # Without tests there is still a prompt, which the user's own verifier may want.
            return (Problem("", "code", "", ""), str(error)) if self.needs_gold else None
        if code is None:
            return None
        used.update(code.used)
        has_own_prompt = self.source.prompt_column or self.template
        self.found |= {"answer"} if has_own_prompt else {"answer", "prompt"}
        checks = json.loads(json.dumps(code.checks))  # As they are once stored: no WrittenNumber.
        problem = Problem("", "code", code.prompt, "", checks)
        if has_own_prompt:
            try:
                return replace(problem, prompt=self._prompt(row, used)), None
            except ValueError as error:
                return problem, str(error)
        return problem, None

    def _math(self, row: Row, used: set[str]) -> tuple[Problem, str | None, str | None]:
        """The problem, its fault and its doubt."""
        prompt: Prompt = ""
        gold, fault = Gold(""), None
        try:
            prompt = self._prompt(row, used)
        except ValueError as error:
            fault = str(error) if self.needs_prompt else None
        try:
            gold = self._answer(row, used)
        except ValueError as error:
            fault = fault or (str(error) if self.needs_gold else None)
        checks = {} if self.source.tolerance is None else {"tolerance": self.source.tolerance}
        doubt = gold.doubt if self.needs_gold else None
        return Problem("", "math", prompt, gold.text, checks), fault, doubt

    def _prompt(self, row: Row, used: set[str]) -> Prompt:
        if self.template:
            return self._rendered(self.template, row)
        cells = row.cells
        chats = [name for name in columns.CHATS if isinstance(cells.get(name), list)]
        column = self._column(row, "prompt", (*chats, *columns.PROMPTS), self.needs_prompt)
        prompt = _as_prompt(columns.lookup(cells, column))
        used.add(column)
        if not isinstance(prompt, str) or self.source.prompt_column:
            return prompt
        if column == "instruction" and cells.get("input"):  # Alpaca's layout
            used.add("input")
            return f"{prompt}\n\n{as_text(cells['input'])}"
        if "final_answer" in cells and cells.get("context"):  # OlympiadBench's
            used.add("context")
            return f"{as_text(cells['context'])}\n\n{prompt}"
        return prompt

    def _rendered(self, template: RowTemplate, row: Row) -> str:
        for name in template.columns:
            what = f"{{{{ {name} }}}}"
            if columns.own_name(row.cells, name) in row.cells:
                self.found.add(what)
            elif what not in self.missing:
                self.missing[what] = _lacks(row, f"no column for row_template's {what}")
        if not (prompt := template.render(row.cells)).strip():
            raise ValueError("the prompt is empty")
        return prompt

    def _answer(self, row: Row, used: set[str]) -> Gold:
        column = self._column(row, "answer", columns.ANSWERS, self.needs_gold)
        value = columns.lookup(row.cells, column)
        answer = gold_answer(value, is_solution=column == "solution")
        if not answer.text and row.cells.get("solution") and not self.source.answer_column:
            answer = gold_answer(row.cells["solution"], is_solution=True)
        if not answer.text:
            raise ValueError("the gold answer is empty")
        # A worked solution or a record holds more than the answer, and a reward may want it.
        if column != "solution" and not isinstance(value, dict):
            used.add(column)
        return answer

    def _own_id(self, row: Row, used: set[str]) -> str:
        with suppress(ValueError):
            column = self._column(row, "id", columns.IDS, needed=False)
            used.add(column)
            return as_text(columns.lookup(row.cells, column)).strip()
        return ""

    def _column(self, row: Row, what: str, usual: tuple[str, ...], needed: bool) -> str:
        named: str | None = getattr(self.source, f"{what}_column")
        candidates = [columns.own_name(row.cells, named)] if named else usual
        if found := columns.present(row.cells, candidates):
            self.found.add(what)
            return found[0]
        if (needed or named) and what not in self.missing:
            sought = f"no column {named!r}" if named else f"no {what} column ({', '.join(usual)})"
            self.missing[what] = (
                f"{_lacks(row, sought)} Name the right one in the source: "
                f"{{path: {self.source.path}, {what}_column: NAME}}"
            )
        raise ValueError(f"the row has no {what}")


def _lacks(row: Row, sought: str) -> str:
    listed = ", ".join(repr(name[:40]) for name in list(row.cells)[:20])
    return f"{row.where} has {sought}; its columns are {listed}."


def _as_prompt(value: Any) -> Prompt:
    if isinstance(value, str) and value.startswith("[") and '"role"' in value:
        with suppress(ValueError, RecursionError):  # Messages, as a CSV cell has to hold them.
            value = json.loads(value)
    prompt = _as_chat(value) if isinstance(value, list | dict) else as_text(value)
    if not any(part["content"].strip() for part in as_messages(prompt) if part["role"] == "user"):
        raise ValueError("the prompt is empty, or has no user message")
    return prompt


def _as_chat(value: list[Any] | dict[str, Any]) -> list[dict[str, str]]:
    chat = [_as_message(item) for item in (value if isinstance(value, list) else [value])]
    while chat and chat[-1]["role"] == "assistant":  # A stored reply would give the answer away.
        chat.pop()
    return chat


def _as_message(item: Any) -> dict[str, str]:
    match item:
        case {"role": str(role), "content": str(content)}:
            return {"role": role, "content": content}
        case {"role": str(role), "content": list(parts)} if all(map(_is_text_part, parts)):
            return {"role": role, "content": "".join(part["text"] for part in parts)}
    raise ValueError("the prompt is neither text nor messages with a `role` and text as `content`")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
