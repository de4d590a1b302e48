"""The final answer of a response: the last box, else a stated answer, else the closing value.

Whole texts meet only linear scans. The patterns that read prose see a window of bounded size.
"""

# ruff: noqa: RUF001

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from rlvr.stages.verify.math.boxes import Box, find_boxes

WINDOW = 1500
LONGEST_GAP = 100
"""Boxes further apart than this are never one answer."""

_PLACEHOLDER = re.compile(r"(?:\\[ ,;]|\\q?quad|\\phantom\{[^{}]*\}|[\s?])*+")
_CORRECTION = re.compile(
    r"\b(?:actually|correct|correction|final|finally|hence|incorrect|instead|mean|mistake|no"
    r"|not|oops|rather|so|sorry|then|therefore|thus|wait|wrong|rightarrow|implies|approx)\b"
)
_HEDGES = {"or", "alternatively", "maybe", "perhaps", "possibly"}
_FALLBACK = re.compile(r"\b(?:if not|or\W+(?:else|if)|otherwise|failing that)\b")
_HEDGE = (
    rf"(?:{'|'.join(sorted(_HEDGES))}|otherwise|if\ not)\b"
    r"(?:\W++(?:maybe|perhaps|possibly|probably|else|even|if\ not|then|it|is|s|could|might|be)\b)*+"
)
_HEDGING = re.compile(rf"\W*+(?:\w++\W++){{0,3}}?{_HEDGE}\W*+")
_MARKER = re.compile(
    r"\banswers?[*_]{0,2}(?: ?[:：]| (?:is|are)\b:?|(?=\n))[*_]{0,2}|<answer>|答案[是为:：]"
    r"|(?<!#)####(?!#)(?=[^\n]{1,200}+\s*+\Z|[^a-z\n]{1,200}+\n)",
    re.IGNORECASE,
)
_MATH = r"""
    (?P<display>\\\[.+?\\\]|\$\$.+?\$\$)
  | (?P<inline>\\\(.+?\\\)
      | (?<!\\)\$(?:(?=\d)(?:\\\$|[^$\n])+(?<!\s)|(?!\d)(?:\\\$|[^$\n])+)\$(?!\d))
"""
_PIECE = re.compile(
    _MATH
    + r"""
  | (?P<kept>\\(?:text|mathrm|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|\\.|π
      | \b(?:and|or|pi|sqrt|sin|cos|tan|log|ln|percent|thousand|[mb]illion)\b)
  | (?P<prose></?[a-z]+>|[^\W\d_]{2,}(?:['’]\w+)?|\b[aAI]\b(?=\ [a-z]{2})|['’]\w+
      | (?![\d⩽⩾])[^\x00-\u25ff]|[→⇒—•“”]|[=-]>
      | \*\*(?!\d)|(?<![\w)])\*\*|\.(?!\d)|(?<=[a-z])\.|(?<!\d):|:(?!\d)|[\n?]|!(?!\S))
    """,
    re.VERBOSE | re.DOTALL,
)
_CLAUSE_END = re.compile(
    _MATH
    + r"""
  | [.,!?]\s++(?:and\ )?(?i:"""
    + _HEDGE
    + r""")\W*+(?=\d)
  | (?P<end>\n|</answer>|[.!?](?=[\s*]|\Z)|\b(?:because|since|which|where|when)\b
      | ,\ (?:and|as|so)\ (?:I\b|[a-z]{2}))
    """,
    re.VERBOSE | re.DOTALL,
)
_WORKING = re.compile(r"[A-Za-z]+,? \w+ \w|\d\. [*A-Za-z]|Step\b")
_REMARK = re.compile(r"(?:correct|right|verified|as follows|simple|easy|clear|unique)\b")
_LOOSE_START = re.compile(r"(?:[\s,;=/)\]>#\"`_*]|-\s|and\b|or\b)*+")
_LOOSE_END = re.compile(r"(?:[\s,;/(\[\"`_*-]|\band|\bor)+\Z")
_TERM = r"[\s(]*+-?\d++(?:[.,]\d++)*+[\s)]*+"
_ARITHMETIC = re.compile(rf"{_TERM}(?:(?:[-+*×x]|\\times|\\cdot){_TERM})+")
_BRACKETED = re.compile(r"(?<=\S) \(([^()]++)\)?\Z")

# The patterns below read the words that lead up to a value.
_OPERATOR = r"plus|minus|times|(?:divided|multiplied) by|(?:less|more|\w+er) than"
_SIGN = re.compile(r"\bnegative\W*\Z|(?:\A|[:=]|\b(?:is|equals|to|be)\b)\W*minus\W*\Z")
_DENIAL = re.compile(r"(?:\b(?:not|cannot|never)|n['’]t)(?: (?:be|equals?|to|exactly))*(?=\W*\Z)")
_QUALIFIER = re.compile(
    rf"{_DENIAL.pattern}|\b(?:{_OPERATOR}|than or equal to|twice"
    r"|(?:root|square|cube|half|reciprocal|factorial|power) of)(?=\W*\Z)"
)
_OPERATES = re.compile(rf" (?:{_OPERATOR}|over|to|to the power of) ")
_RESULT = re.compile(
    r"(?:\b(?:is|are|equals?|equal to|gives?|makes?)\b|=|→|⇒|->)"
    r"(?: (?:about|approximately|exactly|negative|minus))?\W*\Z"
    r"|\b(?:actually|wait|rather|sorry|i mean)\b"
)
_CONDITION = re.compile(r"\b(?:if|that|given|assuming|while)\b")
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|all|at|by|during|each|every|for|from|in|of|on|over|per|the|with|within)\W*\Z"
)
_LISTING = re.compile(r"\W*+(?:\w++\W++){0,3}?and\W*+|(?: \w++){1,3}, ")
_OPEN_ENDED = re.compile(
    r" (?:or (?:more|less|fewer|greater|higher|lower|above|below)|squared|cubed)\b"
)


class _Value(NamedTuple):
    text: str
    before: str
    """The piece of prose that leads up to it."""
    start: int


class _Mention(NamedTuple):
    text: str
    """The value, with any words that change its meaning."""
    lead: str
    """What stands between the previous value and this one, in lower case."""


def extract_answer(text: str, strict: bool = False) -> str | None:
    """Several answers that are given together come back as one list, so a hedge is wrong."""
    boxes = find_boxes(text)
    if filled := [box for box in boxes if not _is_placeholder(box)]:
        return ", ".join(_last_together(text, filled)) or None
    if strict:
        return None
    text = text[boxes[-1].end :] if boxes else text  # An empty box leaves no earlier answer.
    return _result_of(_stated(text) or _closing(_tail(text)))


def final_boxes(text: str) -> list[str]:
    """The distinct contents of the last box and of those that are listed with it."""
    filled = [box for box in find_boxes(text) if not _is_placeholder(box)]
    return _last_together(text, filled) if filled else []


def stated_answer(text: str) -> str | None:
    """What follows the last `Answer:`, "the answer is" or the like."""
    return _result_of(_stated(text))


def _is_placeholder(box: Box) -> bool:
    return box.content is not None and bool(_PLACEHOLDER.fullmatch(box.content))


def _last_together(text: str, boxes: list[Box]) -> list[str]:
    together = deque([boxes.pop()])
    while boxes and _given_together(text[boxes[-1].end : together[0].start]):
        together.appendleft(boxes.pop())
    if together[-1].content is None:
        return []
    return list(dict.fromkeys(box.content for box in together if box.content))


def _given_together(gap: str) -> bool:
    """Whether the text between two boxes lists them, rather than replacing the first."""
    if len(gap) > LONGEST_GAP:
        return False
    if _FALLBACK.search(gap.lower()):
        return True
    if _CORRECTION.search(gap.lower()):
        return False
    words = set(re.findall(r"(?<![\\a-z])[a-z]{2,}", gap.lower()))
    if not words:
        return "=" not in gap or "," in gap
    return bool(words & _HEDGES) or ("and" in words and not re.search(r"\.\s", gap))


def _stated(text: str) -> str:
    markers = deque(_MARKER.finditer(text), maxlen=1)
    if not markers:
        return ""
    after = text[markers[0].end() :]
    rest = after.lstrip(" \t\r\n:*")
    is_heading = "\n" in after[: len(after) - len(rest)]
    ends = (match.start() for match in _CLAUSE_END.finditer(rest[:WINDOW]) if match["end"])
    clause = rest[: next(ends, len(rest))].strip(" \r,*")
    if len(clause) > WINDOW or (is_heading and _WORKING.match(rest)) or _REMARK.match(clause):
        return ""  # What counts is then the end of the text.
    clause = _without_remark(clause)
    if mentions := _mentions(clause):
        return _asserted(mentions)
    return clause if len(clause.split()) <= 3 else ""  # Words or a bare formula: "Answer: east".


def _without_remark(clause: str) -> str:
    """Words in closing brackets explain the answer, unless they offer another."""
    remark = _BRACKETED.search(clause)
    if not remark:
        return clause
    answer = clause[: remark.start()]
    if re.match(_HEDGE, remark[1].lower()):
        return f"{answer} {remark[1]}"
    has_words = any(piece["prose"] and piece[0].isalpha() for piece in _PIECE.finditer(remark[1]))
    return answer if has_words else clause


def _asserted(mentions: list[_Mention]) -> str:
    """The result of a clause's working, or else its first value that is no mere circumstance."""
    mentions = [each for each in mentions if not _DENIAL.search(each.lead)] or mentions
    results = [n for n, each in enumerate(mentions) if _is_result(each)]
    plain = [n for n, each in enumerate(mentions) if not _CIRCUMSTANCE.search(each.lead)]
    first, *later = mentions[results[-1] if results else min(plain, default=0) :]
    answer = first.text
    for mention in later:
        if _OPERATES.fullmatch(mention.lead):
            return rf"{answer} \text{{{mention.lead}}} {mention.text}"
        if not _LISTING.fullmatch(mention.lead):
            break
        answer += f", {mention.text}"
    return answer


def _is_result(mention: _Mention) -> bool:
    is_worked_out = _RESULT.search(mention.lead) or re.search(r"\d[ )%]*=", mention.text)
    return bool(is_worked_out) and not _CONDITION.search(mention.lead)


def _tail(text: str) -> str:
    """The end of the text, from the start of a line or else of a word."""
    text = text.rstrip()
    if len(text) <= WINDOW:
        return text
    tail = text[-WINDOW:]
    return tail.partition("\n" if "\n" in tail else " ")[2]


def _closing(text: str) -> str:
    mentions = _mentions(text)
    return mentions[-1].text if mentions else ""


def _mentions(text: str) -> list[_Mention]:
    """Values that are offered as alternatives make one mention, as a list."""
    mentions: list[_Mention] = []
    end = 0
    for value in filter(_could_answer, _values(text)):
        lead, end = text[end : value.start][-LONGEST_GAP:].lower(), value.start + len(value.text)
        if mentions and _HEDGING.fullmatch(lead):
            mentions[-1] = mentions[-1]._replace(text=f"{mentions[-1].text}, {value.text}")
            continue
        # After another value, a bare "minus" subtracts.
        meant = _qualified(value.text, f"0{lead}" if mentions else lead)
        if open_end := _OPEN_ENDED.match(text, end):
            meant += rf"\text{{{open_end[0]}}}"
        mentions.append(_Mention(meant, lead))
    return mentions


def _qualified(value: str, lead: str) -> str:
    r"""-5 for "negative 5". "Less than 5" keeps its words in `\text`, and so equals no number."""
    if sign := _SIGN.search(lead):
        value, lead = f"-{value}", lead[: sign.start()]
    qualifier = _QUALIFIER.search(lead)
    return rf"\text{{{qualifier[0]} }} {value}" if qualifier else value


def _could_answer(value: _Value) -> bool:
    """Symbols that close a sentence, as in "5 for every $n$", count only after "is"."""
    is_formula = value.text.startswith(("$", "\\")) and value.before in ("is", "are", ":", "")
    return is_formula or bool(re.search(r"\d", value.text))


def _values(text: str) -> Iterator[_Value]:
    """The stretches of mathematics that lie between words."""
    start, before = 0, ""
    for piece in _PIECE.finditer(text):
        if piece["prose"] or piece["display"]:
            stretch = _trimmed(text[start : piece.start()])
            yield _Value(stretch, before, text.index(stretch, start))
            if piece["display"]:
                yield _Value(piece[0], "", piece.start())
            start, before = piece.end(), before if piece[0] == "**" and not stretch else piece[0]
    stretch = _trimmed(text[start:])
    yield _Value(stretch, before, text.index(stretch, start))


def _trimmed(stretch: str) -> str:
    stretch = _LOOSE_END.sub("", _LOOSE_START.sub("", stretch, count=1))
    closes_a_remark = stretch.count(")") > stretch.count("(") + stretch.count("[")
    return stretch.removesuffix(")") if closes_a_remark else stretch


def _result_of(answer: str) -> str | None:
    """42 from "17 + 25 = 42", and nothing from "17 + 25", which only repeats the question."""
    answer = re.sub(r"(?<!\\)\\[()\[\]]|(?<!\\)\$", "", answer).strip().removesuffix(".").strip()
    working, equals, result = answer.rpartition("=")
    if equals and _ARITHMETIC.fullmatch(working.split("=")[0]) and ", " not in working:
        answer = result.strip()
    return None if not answer or _ARITHMETIC.fullmatch(answer) else answer
