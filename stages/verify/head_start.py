"""Grading that begins while the rest of a draw is still being sampled.

Only first calls are made early. Retries, outages and rewards are settled over the whole draw, so
no result depends on which groups finished first.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from rlvr.stages.verify.pool_process import TICK

Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS = 128
"""Each only waits for a pool, whose own limit decides how many calls run at once."""


class HeadStart:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="rlvr-grading")
        self._begun: dict[Hashable, tuple[Future[list[Any]], int]] = {}

    def begin(
        self, run: Callable[[list[Item]], list[Any]], items: list[Item], keys: Sequence[Hashable]
    ) -> None:
        if items:
            future = self._threads.submit(run, items)
            self._begun |= {key: (future, place) for place, key in enumerate(keys)}

    def results(
        self, run: Callable[[list[Item]], list[Result]], items: list[Item], keys: Sequence[Hashable]
    ) -> list[Result]:
        """What `run(items)` gives, without running those again that have been begun."""
        begun = [self._begun.pop(key, None) for key in keys]
        rest = iter(run([item for item, early in zip(items, begun, strict=True) if not early]))
        return [early[0].result()[early[1]] if early else next(rest) for early in begun]

    def finish(self) -> None:
        wait(self._futures())

    def abandon(self, end_processes: Callable[[], None]) -> None:
        """A thread that was on its way to a pool starts its processes again, hence the loop."""
        running = [future for future in self._futures() if not future.cancel()]
        self._begun = {}
        end_processes()
        while running:
            running = list(wait(running, TICK).not_done)
            end_processes()

    def _futures(self) -> set[Future[list[Any]]]:
        return {future for future, _ in self._begun.values()}
