r"""Sets of real numbers, written as intervals or as inequalities: `(-\infty, 5)` is `x < 5`."""

import re
from typing import NamedTuple

from rlvr.stages.verify.math.notation import enclosed, split

RELATION = r"(<|>|=|\\(?:le|ge|ne)(?![a-zA-Z]))"
_is_variable = re.compile(r"(?:[a-zA-Z]|\\(?!pi|infty)[a-zA-Z]+)(?:_\w|_\{\w+\})?").fullmatch
_MIRRORED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}
_OPENING, _CLOSING = {"<": "(", r"\le": "["}, {"<": ")", r"\le": "]"}
_LOWEST, _HIGHEST = r"-\infty", r"\infty"


class Interval(NamedTuple):
    opening: str
    low: str
    high: str
    closing: str


class Region(NamedTuple):
    variables: set[str]
    intervals: list[Interval]


def read_region(text: str) -> Region | None:
    builder = split(enclosed(text, r"\{", r"\}") or "", r"\||\\mid\b|:")
    if len(builder) == 2 and re.fullmatch(r"\w(?: ?\\in ?\\mathbb\{R\})?", builder[0]):
        text = builder[1]
    region = Region(set(), [])
    for part in split(text, r"\\cup(?![a-zA-Z])|,? ?\b(?:or|and)\b|[,;]"):
        *names, part = split(part, r"\\in(?![a-zA-Z])")
        piece = _bracketed(part) or _inequality(part)
        if piece is None:
            return None
        region.variables.update(names, piece.variables)
        region.intervals.extend(piece.intervals)
    return region if len(region.variables) <= 1 else None


def _bracketed(text: str) -> Region | None:
    if text == r"\mathbb{R}":
        return Region(set(), [Interval("(", _LOWEST, _HIGHEST, ")")])
    if points := enclosed(text, r"\{", r"\}"):
        return Region(set(), [Interval("[", point, point, "]") for point in split(points, ",")])
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        ends = split(enclosed(text, text[0], text[-1]) or "", "[,;]")
        if len(ends) == 2:
            return Region(set(), [Interval(text[0], ends[0], ends[1], text[-1])])
    return None


def mirrored(chain: list[str]) -> list[str]:
    """The same sides and signs from the other end: `5 > x` for `x < 5`."""
    return [_MIRRORED.get(piece, piece) for piece in reversed(chain)]


def _inequality(text: str) -> Region | None:
    chain = split(text, RELATION)
    if set(chain[1::2]) <= {">", r"\ge"}:
        chain = mirrored(chain)
    match chain:
        case [low, "<" | r"\le" as left, name, "<" | r"\le" as right, high] if _is_variable(name):
            pieces = [Interval(_OPENING[left], low, high, _CLOSING[right])]
        case [name, "<" | r"\le" as sign, high] if _is_variable(name):
            pieces = [Interval("(", _LOWEST, high, _CLOSING[sign])]
        case [low, "<" | r"\le" as sign, name] if _is_variable(name):
            pieces = [Interval(_OPENING[sign], low, _HIGHEST, ")")]
        case [name, "=", point] if _is_variable(name):
            pieces = [Interval("[", point, point, "]")]
        case [name, r"\ne", point] if _is_variable(name):
            pieces = [Interval("(", _LOWEST, point, ")"), Interval("(", point, _HIGHEST, ")")]
        case _:
            return None
    return Region({name}, pieces)
