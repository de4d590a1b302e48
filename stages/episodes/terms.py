"""What the sampling process and an environment's own agree on."""

import re
from typing import Any, NamedTuple

Message = dict[str, Any]
Schema = dict[str, Any]

CALCULATOR, PYTHON = "builtin:calculator", "builtin:python"
ERROR, TIMEOUT, FLOOD = "environment_error", "environment_timeout", "environment_flood"
PROMPT_TOO_LONG = "prompt_too_long"


class Fault(Exception):
    """An episode cannot go on, and the policy is not to blame."""

    def __init__(self, stop_reason: str, what_happened: str) -> None:
        """`what_happened` completes a sentence that starts with the environment's name."""
        super().__init__(stop_reason, what_happened)
        self.stop_reason, self.what_happened = stop_reason, what_happened


class Step(NamedTuple):
    messages: list[Message]
    reward: float | None
    done: bool


def tool_result(name: str, content: str, failed: bool = False) -> Message:
    content = re.sub(r" at 0x[0-9a-f]{8,}(?=>)", "", content)  # an address differs in each process
    result = {"role": "tool", "name": name, "content": content}
    return result | {"content": f"Error: {content}", "error": True} if failed else result
