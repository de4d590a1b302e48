"""Words for the person watching. Inside a flow they reach Prefect's log as well."""

import logging
import sys

from rich.console import Console

LEVELS = {"warning": logging.WARNING, "error": logging.ERROR}
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    level = LEVELS.get(message.partition(": ")[0], logging.INFO)
    console.print(message, style="yellow" if level == logging.WARNING else None)
    if "prefect" in sys.modules:
        _log_to_prefect(level, message)


def warn(message: str | None) -> None:
    if message:
        say(f"warning: {message}")


def _log_to_prefect(level: int, message: str) -> None:
    from prefect import get_run_logger
    from prefect.context import FlowRunContext

    if FlowRunContext.get():
        get_run_logger().log(level, "%s", message)
