"""Many episodes at once: sampling in this thread, and environments' calls in others.

In step, no turn begins until every environment has answered, so the sampler meets the same batches
whatever the timing. Otherwise an episode goes on as soon as its own has.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from rlvr.stages.episodes.episode import Script
from rlvr.stages.episodes.terms import Fault
from rlvr.stages.rollout.engine import Key, Sampler, Turn


class Schedule:
    def __init__(
        self, sampler: Sampler, temperature: float, threads: Executor, at_once: int
    ) -> None:
        self._sampler, self._temperature = sampler, temperature
        self._threads, self._at_once = threads, at_once
        self._in_step = sampler.engine_name == "torch"
        self._playing: dict[Key, Script] = {}
        self._calls: dict[Future[Any], Key] = {}
        self._turns: dict[Key, Turn] = {}
        """Those that the sampler has yet to be given."""
        self._ended: list[Key] = []

    def run(self, groups: Sequence[Mapping[Key, Script]]) -> Iterator[Key]:
        """Yields each episode as it ends."""
        waiting = deque(groups)
        while waiting or self._playing:
            if not (self._in_step and self._playing):
                self._admit(waiting)
            self._hear_environments()
            if len(self._playing) > len(self._calls) and not (self._in_step and self._calls):
                self._sample()
            yield from self._ended
            self._ended = []
        self._sample()  # with nothing playing, the sampler drops what it has kept

    def _admit(self, waiting: deque[Mapping[Key, Script]]) -> None:
        """Whole groups, which share their prompt."""
        while waiting and (
            not self._playing or len(self._playing) + len(waiting[0]) <= self._at_once
        ):
            self._playing |= (group := waiting.popleft())
            for key in group:
                self._resume(key, None)

    def _hear_environments(self) -> None:
        is_idle = self._in_step or len(self._playing) == len(self._calls)
        until = ALL_COMPLETED if self._in_step else FIRST_COMPLETED
        for call in wait(self._calls, None if is_idle else 0, until).done:
            key, error = self._calls.pop(call), call.exception()
            self._resume(key, error if isinstance(error, Fault) else call.result())

    def _sample(self) -> None:
        turns, self._turns = dict(sorted(self._turns.items())), {}
        for key, completion in self._sampler.advance(
            turns, self._playing, self._temperature
        ).items():
            self._resume(key, completion)

    def _resume(self, key: Key, result: Any) -> None:
        script = self._playing[key]
        try:
            need = script.throw(result) if isinstance(result, Fault) else script.send(result)
        except StopIteration:
            del self._playing[key]
            self._ended.append(key)
            return
        if isinstance(need, Turn):
            self._turns[key] = need
        else:
            self._calls[self._threads.submit(need)] = key
