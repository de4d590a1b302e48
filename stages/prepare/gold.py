"""The gold answer in a cell: as text, spelt as the file spells it."""

import json
import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

from rlvr.stages.prepare.rows import WrittenNumber, plain
from rlvr.stages.verify.math.boxes import last_box
from rlvr.stages.verify.math.extract import final_boxes, stated_answer

MATH_SPANS = re.compile(r"\$[^$]++\$(?:\s*+,\s*+\$[^$]++\$)*+\.?")
PROSE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2,}+ [a-zA-Z]{2,}|\n")
SENTENCE = re.compile(r"[A-Z][a-z]*+(?: [a-z]++){1,20} \$?-?\d")
"""How a worked answer starts: "She has 3 apples"."""
LOST_BACKSLASH = re.compile(
    r"[\x08\x0c][a-z]|\t(?:imes|ext|heta|frac|riangle|ilde)|\r(?:ight|angle|floor|ceil)"
    r"|(?:\t(?:an|anh|au|o)|\n(?:u|e|eq|abla|otin)|\rho)(?![a-z.])"
)
NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})++|\d++)(?:\.\d++|/[1-9]\d*+)?")
LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
LONGEST_NUMBER = 200


class Gold(NamedTuple):
    text: str
    doubt: str | None = None
    """Why a right response might not match it."""


def gold_answer(value: Any, *, is_solution: bool = False) -> Gold:
    """Raises ValueError, with the reason, for a cell that holds no single answer."""
    if isinstance(value, dict):
        return _from_record(value)
    if isinstance(value, list):
        golds = (gold_answer(item, is_solution=is_solution) for item in value)
        answers = {gold.text: gold for gold in golds}
        if len(answers) > 1:
            raise ValueError(
                f"the answer is a list of {len(answers)}, which may be alternatives or parts: "
                "write it as one text"
            )
        return next(iter(answers.values()), Gold(""))
    return _from_text(as_text(value), is_solution)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, WrittenNumber):
        return value.text
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return json.dumps(plain(value)) if isinstance(value, dict | list) else str(value)


def as_number(answer: str) -> Fraction | None:
    """The value of a plain number, for which `025`, `25.0` and `50/2` are one answer."""
    text = answer.replace("\\!", "")
    if fraction := LATEX_FRACTION.fullmatch(text.removeprefix("-")):
        text = text.replace(fraction[0], f"{fraction[1]}/{fraction[2]}")
    is_number = len(text) <= LONGEST_NUMBER and NUMBER.fullmatch(text)
    return Fraction(text.replace(",", "")) if is_number else None


def _from_record(record: dict[str, Any]) -> Gold:
    # The solution comes first: a `target` beside it was cut out of it, and often damaged.
    for key in ("solution", "answer", "target", "value"):
        if record.get(key) is not None:
            return gold_answer(record[key], is_solution=key == "solution")
    raise ValueError("the answer is a record: name its field in `answer_column`, with a dot")


def _from_text(text: str, is_solution: bool) -> Gold:
    _, marker, stated = text.rstrip().rpartition("####")
    boxed = last_box(text) if "box" in text else None
    doubt = None
    if marker and boxed is None and "\n" not in stated.strip():
        text = stated
    elif boxed is not None:
        text, doubt = boxed, _several_boxes(text)
    elif is_solution and PROSE.search(text.strip()):
        raise ValueError(r"the solution has no \boxed{} or #### answer")
    elif PROSE.search(text.strip()) and not LOST_BACKSLASH.search(text):
        text = stated_answer(text) or text
    if LOST_BACKSLASH.search(text):
        raise ValueError(r"the answer has lost a backslash: in JSON, write \frac as \\frac")
    if SENTENCE.match(text.strip()):
        doubt = "the answer is a sentence, which only the same words match: write its value alone"
    return Gold(_without_dollars(text.strip()), doubt)


def _several_boxes(solution: str) -> str | None:
    """Joining them would be a guess: they may be parts, alternatives or spellings of one value."""
    boxes = final_boxes(solution)
    if len(boxes) < 2:
        return None
    return (
        f"the solution ends in {len(boxes)} boxes ({'; '.join(boxes)[:80]}) and only the last is "
        "the gold: put the whole answer in one box"
    )


def _without_dollars(text: str) -> str:
    """`$1$,$200$` is `1, 200`. Any other use of the sign is left for the verifier."""
    if "\\$" in text or not MATH_SPANS.fullmatch(text):
        return text
    return ", ".join(span.strip() for span in text.split("$")[1::2])
