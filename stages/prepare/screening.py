"""A set of problems from which rows are left out, each with its reason on record."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlvr.stages.prepare import limits, near_copies
from rlvr.stages.prepare.gold import as_number
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.prepare.variants import BY_ANSWER
from rlvr.stages.verify.turns import prefill

REASONS = {
    "unusable": "with no usable prompt, gold or tests",
    "ambiguous": "whose gold is ambiguous",
    "duplicate": "that repeat an earlier row",
    "conflict": "whose prompt has conflicting answers",
    "too_long": "longer than data.max_prompt_tokens",
    "ungradable": "whose gold cannot be graded",
    "overlap": "that are also in an eval set",
    "near_copy": "that nearly copy an eval problem",
}


class LeftOut(NamedTuple):
    set: str
    where: str
    id: str
    reason: str
    detail: str


class Screened:
    def __init__(self, name: str, entries: Iterable[Entry]) -> None:
        self.name = name
        self.entries = list(entries)
        self.rows = len(self.entries)
        self.left_out: list[LeftOut] = []
        self._tried: set[str] = set()
        """The keys of the entries that `untried` has given out."""
        self._passed: set[str] = set()

    @property
    def distinct(self) -> int:
        """The problems that the source has, usable or not."""
        return self.rows - sum(row.reason == "duplicate" for row in self.left_out)

    def drop(self, reason: str, details: Iterable[str | None]) -> None:
        """Leave out each entry whose detail is not None."""
        kept = []
        for entry, detail in zip(self.entries, details, strict=True):
            if detail is None:
                kept.append(entry)
            else:
                self.left_out.append(
                    LeftOut(self.name, entry.where, entry.problem.id, reason, detail)
                )
        self.entries = kept

    def drop_unusable_and_repeated(self) -> None:
        self.drop("unusable", [entry.fault for entry in self.entries])
        first: dict[tuple[str, object], Entry] = {}
        originals = [first.setdefault((entry.key, _gold(entry)), entry) for entry in self.entries]
        self.drop("duplicate", map(_repeats, self.entries, originals))
        rivals = defaultdict(list)
        for entry in self.entries:
            rivals[entry.key].append(entry)
        self.drop("conflict", [_conflict(entry, rivals[entry.key]) for entry in self.entries])

    def drop_copies_of(self, held_out: Sequence[Entry]) -> None:
        if not held_out:
            return
        places = {entry.key: entry.where for entry in reversed(held_out)}
        by_answer = (replace(each, variant=BY_ANSWER + each.problem.answer) for each in held_out)
        places |= {entry.key: entry.where for entry in by_answer if entry.plays}
        exact = (places.get(entry.key) for entry in self.entries)
        self.drop("overlap", (where and f"the same as {where}" for where in exact))
        distinct = list({entry.key: entry for entry in held_out if not entry.variant}.values())
        pairs = zip(self.entries, near_copies.originals(self.entries, distinct), strict=True)
        self.drop(
            "near_copy", [f"like {o.where}" if o and not e.variant else None for e, o in pairs]
        )

    def untried(self, pooled_holdout: int, margin: int) -> "Screened":
        """The entries to tokenise and check next, which is slow; then `settle` them.

        Of a source with a `limit`, only `margin` times as many as it needs, while it is short.
        """
        waiting = []
        for own in limits.by_source(self.entries).values():
            if count := limits.needed(own[0].source, pooled_holdout):
                is_short = sum(entry.key in self._tried for entry in own) < count
                own = limits.lowest_hashes(own, count * margin) if is_short else []
            waiting += [entry for entry in own if entry.key not in self._tried]
        self._tried.update(entry.key for entry in waiting)
        return Screened(self.name, waiting)

    def settle(self, part: "Screened") -> None:
        """Take over what became of the entries that `untried` gave."""
        kept = {entry.key: entry for entry in part.entries}
        now = (kept.get(entry.key, entry) for entry in self.entries)
        self._passed.update(kept)
        self.entries = [e for e in now if e.key in self._passed or e.key not in self._tried]
        self.left_out += part.left_out

    def tokenise(self, encoder: PromptEncoder) -> None:
        limit = encoder.data.max_prompt_tokens
        opened = {"prefill": encoder.data.prefill} if encoder.data.prefill else {}
        details: list[str | None] = []
        for index, (ids, opens_think) in enumerate(encoder.encode(self.entries)):
            if ids is None or len(ids) > limit:
                count = len(ids) if ids else "far too many"
                details.append(f"{count} tokens; the limit is {limit}")
            else:
                details.append(None)
                entry = self.entries[index]
                checks = entry.problem.checks | ({} if prefill(entry.problem) else opened)
                self.entries[index] = entry.changed(
                    prompt_ids=ids, opens_think=opens_think, marks=encoder.marks, checks=checks
                )
        self.drop("too_long", details)

    def summary(self) -> list[str]:
        """A line per reason, with its first case."""
        counts = Counter(row.reason for row in self.left_out)
        first = {row.reason: row for row in reversed(self.left_out)}
        return [
            f"{count:,} of {self.rows:,} rows {REASONS[reason]} "
            f"({first[reason].where}: {first[reason].detail})"
            for reason, count in counts.items()
        ]

    def warnings(self) -> list[str]:
        return [f"{self.name}: left out {line}" for line in self.summary()]


def _gold(entry: Entry) -> object:
    number = as_number(entry.problem.answer)
    return "".join(entry.problem.answer.split()) if number is None else number


def _repeats(entry: Entry, original: Entry) -> str | None:
    return None if entry is original else f"the same as {original.where}"


def _conflict(entry: Entry, rivals: list[Entry]) -> str | None:
    if len(rivals) == 1:
        return None
    other = rivals[1] if rivals[0] is entry else rivals[0]
    return f"{entry.problem.answer[:80]!r} here, {other.problem.answer[:80]!r} at {other.where}"
