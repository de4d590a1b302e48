"""The worker's side of the user's functions. It imports little, since each timeout starts one."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlvr.stages.user_code import UserCode


def serve(
    references: list[str], files: dict[str, str]
) -> Callable[[str, str, dict[str, Any]], float | str]:
    """The worker's folder is the workspace."""
    code = UserCode(Path.cwd(), files, is_snapshot=True)
    functions = {reference: code.function(reference) for reference in references}

    def call(reference: str, response: str, row: dict[str, Any]) -> float | str:
        random.seed(ascii((row["id"], response)))  # Whichever worker gets the job.
        value = functions[reference](response, row)
        if not hasattr(value, "__float__"):
            return f"returned {'None' if value is None else type(value).__name__}, not a number"
        return float(value) if math.isfinite(value) else f"returned {float(value)}"

    return call
