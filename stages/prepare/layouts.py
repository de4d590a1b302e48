"""From a row, in any of the layouts that data sets are published in, to a problem."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.problems import Problem, Prompt
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare import choices, columns, puzzles, questions
from rlvr.stages.prepare.chats import last_reply
from rlvr.stages.prepare.code.cells import last_text
from rlvr.stages.prepare.code_layouts import read_code_problem
from rlvr.stages.prepare.draft import Draft
from rlvr.stages.prepare.gold import Gold, as_text, gold_answer, is_placeholder
from rlvr.stages.prepare.rows import plain
from rlvr.stages.verify.math.extract import stated_answer

CODE_PROMPT = "code_prompt"
"""In a `row_template`, what a code layout would ask: the question, and what the tests call."""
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
    plays: bool = False
    """Its environment may give the reward, so its gold is not checked."""
    variant: str = ""
    """Tells it from the other rows with its prompt: see variants.py."""

    @cached_property
    def key(self) -> str:
        key = content_key(self.problem.prompt)
        return digest([key, self.variant]) if self.variant else key

    def changed(self, **fields: Any) -> "Entry":
        return replace(self, problem=replace(self.problem, **fields))


def as_messages(prompt: Prompt) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def content_key(prompt: Prompt) -> str:
    """Equal for prompts that differ only in white space, or in being plain text or a message."""
    return digest([" ".join(message["content"].split()) for message in as_messages(prompt)])


def _read_math(draft: Draft) -> bool:
    """Any row with a gold to compare. The whole file shows which are choice problems."""
    if draft.source.tolerance is not None:
        draft.checks = {"tolerance": draft.source.tolerance}
    try:
        draft.answer, draft.doubt, draft.gold_fault = _gold(draft)
    except ValueError as error:
        draft.gold_fault = str(error)
        if choices.has_key(draft):
            draft.lacks.pop("answer", None)
        return True
    if is_placeholder(draft.answer, draft.text):
        draft.gold_fault = f"the answer is the placeholder {draft.answer[:40]!r}"
    elif puzzles.is_unchecked(draft):
        draft.gold_fault = (
            "the answer to this puzzle has to be checked, not compared: give it the columns "
            "`nums` and `target`, or name your own verifier in verify.verifier"
        )
    return True


LAYOUTS: tuple[Callable[[Draft], bool], ...] = (
    puzzles.read_countdown,  # TinyZero, Reasoning Gym, the game of 24
    puzzles.read_knights,  # Knights and Knaves, Logic-RL
    _read_math,
)
"""For a row without tests. The first that returns True has set its task, answer and checks."""


def read_row(draft: Draft) -> None:
    if not _read_code(draft):
        questions.read_question(draft)
        any(layout(draft) for layout in LAYOUTS)
        questions.add_story(draft)
    with suppress(ValueError):
        column = draft.column("id", columns.IDS)
        draft.used.add(column)
        draft.id = as_text(columns.lookup(draft.cells, column)).strip()
    # Or a file's tests would all be in memory twice. The user's verifier needs them.
    if draft.task == "code" and draft.prompt and draft.needs_gold and not draft.plays:
        draft.cells = {name: cell for name, cell in draft.cells.items() if name not in draft.used}


def as_entry(draft: Draft) -> Entry:
    questions.place_reply(draft)
    prompt, fault = draft.prompt, draft.fault
    is_compared = draft.needs_gold and not draft.plays
    answer = "" if draft.gold_fault and is_compared else draft.answer
    id = draft.id or (content_key(prompt) if prompt else digest(plain(draft.cells)))
    if any(not text.isascii() and SURROGATE.search(text) for text in (id, answer, draft.text)):
        fault = r"the text holds half of a character (a lone \ud800 to \udfff)"
    others = {name: plain(value) for name, value in draft.cells.items() if name not in draft.used}
    replaced = {name: plain(value) for name, value in draft.cells.items() if name in draft.used}
    # An environment is given those cells too, so here they belong in the fingerprint.
    checks = draft.checks | {"replaced": digest(replaced)} if draft.plays else draft.checks
    problem = Problem(id, draft.task, prompt, answer, checks, others, replaced=replaced)
    doubt = draft.doubt if is_compared else None
    return Entry(problem, draft.where, draft.source, fault, doubt, draft.plays)


def _read_code(draft: Draft) -> bool:
    if draft.source.answer_column:
        return False
    try:
        is_own = not draft.needs_gold and _has_question(draft)
        code = read_code_problem(draft.cells, for_own_verifier=is_own)
    except ValueError as error:
        # Without tests there is still a prompt, which the user's own verifier may want.
        if draft.needs_gold:
            draft.task, draft.gold_fault = "code", str(error)
        return draft.needs_gold
    if code is None:
        return False
    draft.task, draft.prompt = "code", code.prompt
    draft.checks = json.loads(json.dumps(code.checks))  # As they are once stored: no WrittenNumber.
    draft.used.update(code.used)
    draft.template = f"{{{{ {CODE_PROMPT} }}}}"
    if draft.source.prompt_column or draft.source.row_template:
        _reword_code(draft)
    return True


def _reword_code(draft: Draft) -> None:
    if CODE_PROMPT not in draft.cells:
        draft.cells[CODE_PROMPT] = last_text(draft.prompt)
        draft.used.add(CODE_PROMPT)
    questions.read_question(draft)
    if draft.needs_gold and any(name not in draft.text for name in draft.checks.get("names", ())):
        remedy = f"{{{{ {CODE_PROMPT} }}}} in a row_template does"
        draft.notes += (f"the prompt does not name what the tests call; {remedy}",)


def _has_question(draft: Draft) -> bool:
    named = draft.source.prompt_column or draft.source.row_template
    return bool(named or columns.present(draft.cells, columns.PROMPTS))


def _gold(draft: Draft) -> Gold:
    cells, named = draft.cells, draft.source.answer_column
    if not named and not columns.present(cells, columns.ANSWERS):
        chats = (cells[name] for name in columns.filled(cells, columns.REPLIES))
        if reply := next(filter(None, map(last_reply, chats)), None):
            return _from_reply(draft, reply)
        if draft.reply and not columns.filled(cells, columns.OTHER_ANSWERS):
            return _from_reply(draft, draft.reply)
    others = columns.OTHER_ANSWERS if draft.needs_gold else ()
    column = draft.answer_column = draft.column("answer", columns.ANSWERS, others)
    value = columns.lookup(cells, column)
    is_worked = column == "solution" or (column in columns.SOLUTIONS and not named)
    may_state = is_worked and column != "solution" and stated_answer(as_text(value))
    gold = gold_answer(value, is_solution=is_worked and not may_state)
    if not gold.text and cells.get("solution") and not named:
        gold = gold_answer(cells["solution"], is_solution=True)
    if not gold.text and "answer_number" in cells and not named:  # MGSM's test rows
        gold = gold_answer(cells["answer_number"])
    if not gold.text:
        raise ValueError("the gold answer is empty")
    # A worked solution or a record holds more than the answer, and a reward may want it.
    if not is_worked and not isinstance(value, dict):
        draft.used.add(column)
    return gold


def _from_reply(draft: Draft, reply: dict[str, Any]) -> Gold:
    """A chat pair: the assistant's message is the answer, and so neither prefill nor dropped."""
    if draft.reply == reply:
        draft.reply = None
    marked = reply["ground_truth"]
    gold = gold_answer(reply["content"] if marked is None else marked)
    if not gold.text or (marked is None and "\n" in gold.text):
        raise ValueError(r"the assistant's reply has no \boxed{}, #### or stated answer")
    if marked is None and len(gold.text.split()) > 3 and gold.text == reply["content"].strip():
        return gold._replace(doubt="the assistant's reply marks no answer: put it in a box")
    return gold
