"""Text that a model or a user wrote, made safe for a terminal and for Markdown."""

import re
import textwrap

_REORDERING = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
ESCAPED = {
    code: f"\\u{code:04x}"
    for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, *_REORDERING, *range(0xD800, 0xE000))
}
"""What would end or reorder a line for some readers, steer a terminal, or not be UTF-8."""
_CONTROLS = {code: f"\\u{code:04x}" for code in range(0x20) if chr(code) not in "\t\n"}
_MARKUP = re.compile(r"[\\`*_\[\]<>|&#!~$@:]|(?<=www)\.")


def printable(text: str) -> str:
    return text.translate(ESCAPED | _CONTROLS)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def markdown_text(text: str) -> str:
    """On one line, and with backslashes: Prefect's UI shows character references as they are."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def mlflow_text(text: str) -> str:
    """With character references: MLflow's dialect of Markdown knows few backslash escapes."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line(text))


def markdown_block(text: str) -> str:
    """An indented block: unlike a fenced one, nothing inside can close it."""
    return textwrap.indent(printable(text), "    ", lambda _: True)
