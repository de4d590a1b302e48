"""Tasks that need no download."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any

from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.errors import UserError

Task = Callable[[], Iterator[dict[str, Any]]]


def addition() -> Iterator[dict[str, Any]]:
    """Each pair from 2 to 49 in one order only, so no held-out a + b is trained on as b + a."""
    for low, high in combinations_with_replacement(range(2, 50), 2):
        a, b = (low, high) if derive_seed("addition", low, high) % 2 else (high, low)
        prompt = [{"role": "user", "content": f"What is {a} + {b}?"}]
        yield {"id": f"{a}+{b}", "prompt": prompt, "answer": str(a + b)}


TASKS: dict[str, Task] = {"addition": addition}


def builtin_task(name: str) -> Task:
    if name not in TASKS:
        known = ", ".join(f"builtin:{task}" for task in TASKS)
        raise UserError(f"There is no task builtin:{name}. The built-in tasks are: {known}.")
    return TASKS[name]
