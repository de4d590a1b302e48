"""Finds the eval problem that a training problem copies, in time linear in the two sets.

A near copy has the same numbers in the same order, most of the same pairs of neighbouring words,
and no answer that shows it to be another problem.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from rlvr.stages.prepare.gold import as_number
from rlvr.stages.prepare.layouts import Entry, as_messages

SHARED_PAIRS = 0.8
"""Of the shorter text's pairs, so an instruction around a problem does not hide it."""
FEWEST_PAIRS = 8
"""A shorter text says too little: it has to be there whole, and the answers have to agree."""
COMMON_PAIR = 50
"""A pair in more eval problems than this finds no candidates, which bounds the work per row."""
CANDIDATES = 5
FEWEST_FOR_WRAPPER, SHORTEST_WRAPPER = 5, 30

NUMBER = re.compile(r"\d{1,3}(?:,\d{3})++(?!\d)|\d++")
WORD = re.compile(rf"{NUMBER.pattern}|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]++|[-+*/^=<>]")
TYPOGRAPHY = re.compile(r"\\(?:left|right|text|textbf|mathrm|mathbf|displaystyle|[dt](?=frac))")


def originals(entries: Sequence[Entry], evals: Sequence[Entry]) -> Iterator[Entry | None]:
    """For each of `entries`, the one of `evals` that it nearly copies."""
    eval_words: list[list[str]] = []
    by_numbers: dict[str, dict[tuple[str, str], list[int]]] = {}
    for index, text in enumerate(_bare_texts(evals)):
        eval_words.append(words := _words(text))
        postings = by_numbers.setdefault(_numbers(text), defaultdict(list))
        for pair in _pairs(words):
            postings[pair].append(index)

    def original(entry: Entry, text: str) -> Entry | None:
        if not (postings := by_numbers.get(_numbers(text))):
            return None
        words = _words(text)
        holders = (postings.get(pair, ()) for pair in _pairs(words))
        votes = Counter(index for found in holders if len(found) <= COMMON_PAIR for index in found)
        for index, _ in votes.most_common(CANDIDATES):
            if _is_copy(words, eval_words[index], entry, evals[index]):
                return evals[index]
        return None

    return map(original, entries, _bare_texts(entries))


def _is_copy(words: list[str], other_words: list[str], entry: Entry, other: Entry) -> bool:
    answers = (entry.problem.answer, other.problem.answer)
    numbers = set(map(as_number, answers))
    if None not in numbers and len(numbers) > 1:
        return False
    short, long = sorted((words, other_words), key=len)
    pairs = _pairs(short).keys()
    if len(pairs) >= FEWEST_PAIRS:
        return len(pairs & _pairs(long).keys()) >= SHARED_PAIRS * len(pairs)
    agree = None not in numbers or answers[0] == answers[1] != ""
    return short == long or (agree and f" {' '.join(short)} " in f" {' '.join(long)} ")


def _bare_texts(entries: Sequence[Entry]) -> Iterator[str]:
    """Each prompt without the instructions that its source puts around all of them."""
    for _, group in groupby(entries, key=lambda entry: id(entry.source)):
        texts = [_user_text(entry) for entry in group]
        before, after = _wrapper(texts), _wrapper([text[::-1] for text in texts])
        yield from (text[before : len(text) - after] or text for text in texts)


def _wrapper(texts: list[str]) -> int:
    """The length of the whole words that all texts begin with, if those are many."""
    if len(set(texts)) < FEWEST_FOR_WRAPPER:
        return 0
    length = os.path.commonprefix(texts).rfind(" ") + 1  # noqa: RUF071 text, not paths
    return length if length >= SHORTEST_WRAPPER else 0


def _user_text(entry: Entry) -> str:
    messages = as_messages(entry.problem.prompt)
    text = " ".join(message["content"] for message in messages if message["role"] != "system")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _numbers(text: str) -> str:
    return " ".join(NUMBER.findall(text)).replace(",", "")


def _words(text: str) -> list[str]:
    return [word.replace(",", "") for word in WORD.findall(TYPOGRAPHY.sub(" ", text))]


def _pairs(words: list[str]) -> dict[tuple[str, str], None]:
    """A dict, as a set's order would change from one process to the next."""
    return dict.fromkeys(pairwise(["", *words]))
