r"""`\boxed{...}` and its spellings, found in one pass over any text."""

import re
from typing import NamedTuple


class Box(NamedTuple):
    start: int
    end: int
    content: str | None
    """None for a box that is never closed."""


_TOKEN = re.compile(
    r"(?P<opening>\\(?:boxed|fbox|framebox)\s*+\{)"
    r"|\\boxed(?![a-zA-Z])\s*+(?P<bare>-?\d+(?:\.\d+)?|[a-zA-Z](?![a-zA-Z])|\\[a-zA-Z]++(?!\{))"
    r"|\\.|[{}]",
    re.DOTALL,
)


def find_boxes(text: str) -> list[Box]:
    """The outermost boxes, in order."""
    boxes: list[Box] = []
    braces: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token["bare"]:
            boxes.append(Box(token.start(), token.end(), token["bare"]))
        elif token["opening"] or token[0] == "{":
            braces.append(token)
        elif token[0] == "}" and braces and (opening := braces.pop())["opening"]:
            while boxes and boxes[-1].start > opening.start():
                boxes.pop()
            # Sliced at the end, as slicing each of n nested boxes would take n^2 steps.
            boxes.append(Box(opening.start(), token.end(), None))
    found = [_with_content(box, text) for box in boxes]
    found += [Box(brace.start(), len(text), None) for brace in braces if brace["opening"]]
    return sorted(found, key=lambda box: box.start)


def last_box(text: str) -> str | None:
    """What the last box holds; None if there is none, or it is never closed."""
    boxes = find_boxes(text)
    return boxes[-1].content if boxes else None


def _with_content(box: Box, text: str) -> Box:
    if box.content is not None:
        return box
    return box._replace(content=text[text.index("{", box.start) + 1 : box.end - 1].strip())
