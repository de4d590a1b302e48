"""How samples that have ended reach the driver while their workers still sample.

Each also comes with the worker's final answer, so one that is late or lost here costs only time.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

Report = Callable[[dict[int, Any]], None]


class Mailbox:
    def __init__(self) -> None:
        import ray

        self._actor: Any = ray.remote(num_cpus=0)(_Letters).remote()
        self._draw = 0

    def begin_draw(self) -> None:
        self._draw += 1

    def sender(self, first: int) -> Report:
        """For a worker whose requests begin at that place in the draw."""
        return partial(_send, self._actor, self._draw, first)

    def deliver(self, report: Report) -> None:
        import ray

        letters = []
        with suppress(ray.exceptions.RayError):
            letters = ray.get(self._actor.take.remote())
        if ended := {n: each for draw, n, each in letters if draw == self._draw}:
            report(ended)

    def close(self) -> None:
        import ray

        ray.kill(self._actor)


class _Letters:
    def __init__(self) -> None:
        self._held: list[Any] = []

    def put(self, letters: list[Any]) -> None:
        self._held += letters

    def take(self) -> list[Any]:
        held, self._held = self._held, []
        return held


def _send(actor: Any, draw: int, first: int, ended: dict[int, Any]) -> None:
    actor.put.remote([(draw, first + place, each) for place, each in ended.items()])
