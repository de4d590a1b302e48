"""The part of a response that is graded: after its reasoning, and before its turn ends."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from rlvr.stages.artifacts.problems import Marks, Problem
from rlvr.stages.verify.marks import ASKED_REASONING, REASONING, TURN_ENDS
from rlvr.stages.verify.turns import LABEL, opens_turn, prefill

MOST_LABELS = MOST_BLOCKS = 32
"""A response with more lines such as `Question:`, or more blocks, ends at the next one."""
NO_MARKS = Marks()

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
_LABEL = re.compile(LABEL, _FLAGS)
_BLOCK = r"```[\w+#-]*+[ \t\r]*+\n(?:[^`]++|`(?!``))*+```(?![\w`])"
_STRING = r'''"""(?s:.*?)"""|\'\'\'(?s:.*?)\'\'\'|"[^"\n]*+"|(?<!\w)'[^'\n]*+\''''
_BLOCKS, _BLOCKS_AND_STRINGS = re.compile(_BLOCK), re.compile(f"{_BLOCK}|{_STRING}")
_BOX = re.compile(r"<\|begin_of_box\|>([^<]*+)<\|end_of_box\|>")  # GLM's
_ANSWER_MARK = re.compile(r"(?:\\boxed\{|\bcalc\(|<answer>|####)\s*\Z")
_SPECIAL_TOKEN = re.compile(r"<\|\w{3,}+\|>")


class _Table(NamedTuple):
    closing: dict[str, str]
    """By opening mark. All are in lower case."""
    pattern: re.Pattern[str]


class _Block(NamedTuple):
    start: int
    thought: slice
    end: int | None
    """None if it is never closed."""


def graded_text(problem: Problem, response: str) -> str | None:
    """None if the turn ends inside reasoning."""
    blocks, end = _read(problem, response)
    if blocks and blocks[-1].end is None:
        return None
    text = response[blocks[-1].end : end] if blocks else _begun_answer(problem) + response[:end]
    if blocks and not text.strip() and _opening(response, blocks[0]) in ASKED_REASONING:
        text = response[: blocks[0].start]
    if problem.task == "code" or "<|" not in text:
        return text
    return _SPECIAL_TOKEN.sub(" ", _BOX.sub(_as_box, text))


def has_think_format(problem: Problem, response: str) -> bool:
    """One block with something in it, at the very start, and something after it."""
    blocks, end = _read(problem, response)
    if len(blocks) != 1 or blocks[0].end is None or response[: blocks[0].start].strip():
        return False
    block, table = blocks[0], _table(problem.marks)
    # gpt-oss ends its analysis with tokens that are not yet the closing mark.
    thought = response[block.thought].removesuffix("<|end|><|start|>assistant")
    is_opened = problem.opens_think or _opening(response, block)
    opens_again = any(mark.lower() in table.closing for mark in table.pattern.findall(thought))
    return bool(is_opened and thought.strip() and response[block.end : end].strip()) and (
        not opens_again
    )


def opens_reasoning(prompt: str, prefill: str = "", marks: Marks = NO_MARKS) -> bool:
    """Whether a prompt ends in an opening mark, or its `prefill` leaves one open."""
    blocks = _read(Problem("", "math", "", "", marks=marks), prefill)[0] if prefill else []
    ends_in_mark = prompt.rstrip()[-100:].lower().endswith(tuple(_table(marks).closing))
    return ends_in_mark or bool(blocks and blocks[-1].end is None)


def after_reasoning(text: str, is_open: bool, marks: Marks) -> int:
    """Where the reasoning ends that opens a turn. `is_open`: the prompt has begun it."""
    table, opening = _table(marks), starts_with_reasoning(text, marks).lower()
    if not (is_open or opening):
        return 0
    awaited = [table.closing[opening]] if opening else table.closing.values()
    ends = (mark.end() for mark in table.pattern.finditer(text) if mark[0].lower() in awaited)
    return next(ends, len(text))


def starts_with_reasoning(text: str, marks: Marks) -> str:
    """The opening mark with which the text starts, or else nothing."""
    table = _table(marks)
    mark = table.pattern.match(text.lstrip())
    return mark[0] if mark and mark[0].lower() in table.closing else ""


@lru_cache
def _table(marks: Marks) -> _Table:
    pairs = (*REASONING.items(), *marks.reasoning)
    closing = {opening.lower(): close.lower() for opening, close in pairs}
    ends = [end for end in marks.turn_ends if not _LABEL.match(end.strip())]
    usual = _any_of([*closing, *closing.values(), *TURN_ENDS, *ends])
    return _Table(closing, re.compile(usual, re.IGNORECASE | re.ASCII))


def _any_of(marks: Iterable[str]) -> str:
    ordered = sorted(set(marks), key=lambda mark: (-len(mark), mark))
    firsts = re.escape("".join(sorted({mark[0] for mark in ordered})))
    goes_on = r"(?<!<\|end\|>(?=<\|start\|>assistant|<\|channel\|>))"  # gpt-oss's next channel
    return f"(?=[{firsts}])(?:{'|'.join(map(re.escape, ordered))}){goes_on}"


def _read(problem: Problem, response: str) -> tuple[list[_Block], int]:
    """The blocks of reasoning in the response's own turn, and where that turn ends."""
    table = _table(problem.marks)
    marks = list(table.pattern.finditer(response))
    labels = list(islice(_LABEL.finditer(response), MOST_LABELS + 1))
    reader = _Reader(problem, response, table)
    for found in sorted(marks + labels, key=re.Match.start):
        if found.re is not _LABEL:
            ends = reader.take_mark(found)
        else:
            ends = found in labels[MOST_LABELS:] or reader.take_label(found, marks)
        if ends:
            return reader.finish(found.start())
        if len(reader.blocks) > MOST_BLOCKS:
            return reader.finish(found.end())
    return reader.finish(len(response))


class _Reader:
    """Meets a response's marks and labels in order. Each `take` says whether the turn ends."""

    def __init__(self, problem: Problem, response: str, table: _Table) -> None:
        self.problem, self.response, self.closing = problem, response, table.closing
        self.blocks: list[_Block] = []
        self.opened = (0, 0) if problem.opens_think else None
        self.awaited: str | None = None
        """The mark that closes the open block; unknown if the prompt opened it."""
        self.nested: set[str] = set()
        self._start_answer(0)

    def take_mark(self, found: re.Match[str]) -> bool:
        mark = found[0].lower()
        if self.problem.task == "code" and self._is_quoted(found):
            return False
        if mark in self.closing:
            if self.opened is None:
                self.opened, self.awaited = found.span(), self.closing[mark]
            elif self.awaited is None and mark in ASKED_REASONING and found.start():
                self.nested.add(self.closing[mark])
            return False
        if mark not in self.closing.values():
            return True
        if self.awaited in (None, mark) and mark not in self.nested:
            start, inside = self.opened or (self.start, self.start)
            self.blocks.append(_Block(start, slice(inside, found.start()), found.end()))
            self.opened, self.awaited, self.nested = None, None, set()
            self._start_answer(found.end())
        return False

    def take_label(self, found: re.Match[str], marks: list[re.Match[str]]) -> bool:
        # A first mark that closes shows that the prompt had opened a block.
        is_unopened = bool(marks) and marks[0].start() > found.start()
        is_unopened = is_unopened and marks[0][0].lower() in self.closing.values()
        in_reasoning = self.opened is not None or is_unopened
        return not self._is_quoted(found) and opens_turn(
            found, self.start, self.problem, in_reasoning
        )

    def finish(self, end: int) -> tuple[list[_Block], int]:
        if self.opened is not None:
            self.blocks.append(_Block(self.opened[0], slice(self.opened[1], end), None))
        return self.blocks, end

    def _start_answer(self, start: int) -> None:
        quotes = _BLOCKS_AND_STRINGS if self.problem.task == "code" else _BLOCKS
        self.start, self._quote = start, (0, 0)
        self._quotes = (quote.span() for quote in quotes.finditer(self.response, start))

    def _is_quoted(self, found: re.Match[str]) -> bool:
        """Inside a code block or, in a program, a string."""
        if self.opened is not None:
            return False
        while self._quote[1] <= found.start():
            self._quote = next(self._quotes, (len(self.response), len(self.response)))
        return self._quote[0] < found.start()


def _begun_answer(problem: Problem) -> str:
    """The mark of an answer that a prefill ends in, and that the response fills."""
    found = _ANSWER_MARK.search(prefill(problem)[-40:])
    return found[0] if found else ""


def _opening(response: str, block: _Block) -> str:
    return response[block.start : block.thought.start].lower()


def _as_box(box: re.Match[str]) -> str:
    return box[1] if "\\boxed" in box[1] else rf"\boxed{{{box[1]}}}"
