"""A row while it is being read: what the layouts have found in it so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rlvr.stages.artifacts.problems import Prompt, Task
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare import columns


@dataclass(slots=True)
class Draft:
    where: str
    cells: dict[str, Any]
    source: SourceParams
    needs_gold: bool
    needs_prompt: bool
    plays: bool = False
    """Its environment may open and reward the episode: a gold is read, but none is required."""

    id: str = ""
    task: Task = "math"
    prompt: Prompt = ""
    answer: str = ""
    checks: dict[str, Any] = field(default_factory=dict)
    reply: dict[str, Any] | None = None
    """The assistant message that ended the row's chat."""

    prompt_column: str = ""
    answer_column: str = ""
    template: str = ""
    """A `row_template` that would give the question as it was read."""
    used: set[str] = field(default_factory=set)
    """The columns that the problem replaces. The others travel along."""
    explained: set[str] = field(default_factory=set)
    """Columns that were read, and travel along too."""

    lacks: dict[str, str] = field(default_factory=dict)
    """For each column that is missing, the error if no other row has it either."""
    prompt_fault: str | None = None
    gold_fault: str | None = None
    doubt: str | None = None
    notes: tuple[str, ...] = ()
    """Warnings. The rows of a file that have the same one are counted together."""

    @property
    def fault(self) -> str | None:
        if self.needs_prompt and self.prompt_fault:
            return self.prompt_fault
        return self.gold_fault if self.needs_gold and not self.plays else None

    @property
    def text(self) -> str:
        """All that the prompt says."""
        if isinstance(self.prompt, str):
            return self.prompt
        return "\n".join(message["content"] for message in self.prompt)

    @property
    def golds(self) -> list[str]:
        """The answer, and for a choice its option's text."""
        if self.task == "choice" and not self.gold_fault:
            return [self.answer, self.checks["options"][ord(self.answer) - ord("A")]]
        return [self.answer] if self.answer else []

    def append(self, text: str) -> None:
        """Add a paragraph to the question."""
        if isinstance(self.prompt, str):
            self.prompt = f"{self.prompt.rstrip()}\n\n{text}".lstrip("\n")
        else:
            last = [message for message in self.prompt if message["role"] == "user"][-1]
            last["content"] = f"{last['content'].rstrip()}\n\n{text}"

    def column(self, what: str, usual: Sequence[str], others: Sequence[str] = ()) -> str:
        """The source's `<what>_column`, else the first usual one; ValueError if there is none."""
        named: str | None = getattr(self.source, f"{what}_column")
        if named:
            found = columns.present(self.cells, [columns.own_name(self.cells, named)])
        else:
            found = columns.present(self.cells, usual) or columns.filled(self.cells, others)
        if found:
            return found[0]
        required = {"prompt": self.needs_prompt, "answer": self.needs_gold and not self.plays}
        if named or required.get(what):
            sought = f"no column {named!r}" if named else f"no {what} column ({', '.join(usual)})"
            remedy = f"{{path: {self.source.path}, {what}_column: NAME}}"
            self.lacks[what] = f"{self.lacking(sought)} Name the right one in the source: {remedy}"
        raise ValueError(f"the row has no {what}")

    def lacking(self, sought: str) -> str:
        listed = ", ".join(repr(name[:40]) for name in list(self.cells)[:20])
        is_table = ".csv" in self.where.casefold() or ".tsv" in self.where.casefold()
        header = " If that is a row, the file has no header: add one." if is_table else ""
        return f"{self.where} has {sought}; its columns are {listed}.{header}"
