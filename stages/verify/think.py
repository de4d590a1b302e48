"""The `<think>...</think>` block that comes before an answer."""

OPEN, CLOSE = "<think>", "</think>"


def after_thinking(response: str, opens_think: bool) -> str | None:
    """The part that is graded; None if the response ends inside the block."""
    _, closed, answer = response.rpartition(CLOSE)
    if OPEN in answer or (opens_think and not closed):
        return None
    return answer


def has_think_format(response: str, opens_think: bool) -> bool:
    """One block with something in it, at the very start, and something after it."""
    text = (OPEN + response if opens_think else response).lstrip()
    if not text.startswith(OPEN) or text.count(OPEN) != 1 or text.count(CLOSE) != 1:
        return False
    thought, _, answer = text.removeprefix(OPEN).partition(CLOSE)
    return bool(thought.strip() and answer.strip())
