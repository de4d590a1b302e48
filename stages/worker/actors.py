"""The Ray actors of one process group: calling them together, and naming the cause of a failure."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlvr.stages.errors import UserError
from rlvr.stages.worker.actor import Actor

GRACE_SECONDS = 5
"""A worker's death shows first as a broken connection in the others. Ray's notice follows."""
LOOK_SECONDS = 0.1
REMEDIES = {
    "Worker": ("cluster.workers", "compute.micro_batch_tokens"),
    "Sampler": ("cluster.samplers", "compute.vllm_memory or sampling_tokens"),
}
"""By title, the settings for their number and for their memory."""


class Actors:
    def __init__(self, title: str, size: int, on_gpu: bool) -> None:
        import ray

        actor = ray.remote(num_cpus=1, num_gpus=int(on_gpu))(Actor)
        self._title = title
        self._actors: list[Any] = [actor.remote() for _ in range(size)]
        self._places: list[str] = []
        self._is_stopped = False

    def __len__(self) -> int:
        return len(self._actors)

    def start(
        self, variables: dict[str, str], threads: int | None, meeting: Path, *given: Any
    ) -> list[Any]:
        """Returns the calls, for `results`. `given` are the further arguments of `Actor.start`."""
        places = self.results([each.configure.remote(variables, threads) for each in self._actors])
        order = sorted(range(len(self)), key=places.__getitem__)  # an engine's workers share a node
        self._actors = [self._actors[index] for index in order]
        self._places = [f"pid {pid} on {host}" for host, pid in sorted(places)]
        return [
            actor.start.remote(rank, len(self), meeting / self._title, *given)
            for rank, actor in enumerate(self._actors)
        ]

    def call(self, rank: int, method: str, *arguments: Any) -> Any:
        self._check_not_stopped()
        return self._actors[rank].call.remote(method, *arguments)

    def calls(self, method: str, *arguments: Any) -> list[Any]:
        return [self.call(rank, method, *arguments) for rank in range(len(self))]

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call every worker. They agree, so the first one answers."""
        return self.results(self.calls(method, *arguments))[0]

    def results(self, calls: list[Any], meanwhile: Callable[[], None] = lambda: None) -> list[Any]:
        """By rank. The first failure stops all workers, as the rest may be waiting for that one."""
        import ray

        pending = calls
        while pending:
            self._check_not_stopped()
            done, pending = ray.wait(pending, timeout=LOOK_SECONDS)
            if not done:
                meanwhile()
            elif _failure(done[0]):
                self._check_not_stopped()
                ended = ray.wait(calls, num_returns=len(calls), timeout=GRACE_SECONDS)[0]
                failures = {calls.index(c): error for c in ended if (error := _failure(c))}
                cause = self._root_cause(failures)
                self.stop()
                raise cause
        return list(ray.get(calls))

    def stop(self) -> None:
        import ray

        self._is_stopped = True
        for actor in self._actors:
            ray.kill(actor)

    def _check_not_stopped(self) -> None:
        """By another thread, which may be about to disconnect from Ray."""
        if self._is_stopped:
            raise UserError(f"The {self._title.lower()}s have been stopped with the run.")

    def _root_cause(self, failures: dict[int, Exception]) -> Exception:
        from ray.exceptions import RayTaskError

        for rank, error in failures.items():
            if not isinstance(error, RayTaskError):
                place = f" ({self._places[rank]})" if self._places else ""
                number, memory = REMEDIES[self._title]
                died = UserError(
                    f"{self._title} {rank + 1} of {len(self)}{place} died, so the run has "
                    "stopped. Nothing stored is lost: the same command resumes it, also with "
                    f"another {number}. If memory ran out, lower {memory}."
                )
                died.__cause__ = error
                return died
        causes = (getattr(error, "cause", None) for error in failures.values())
        mistakes = [cause for cause in causes if isinstance(cause, UserError)]
        return [*mistakes, *failures.values()][0]


def _failure(call: Any) -> Exception | None:
    import ray

    try:
        ray.get(call)
    except ray.exceptions.RayError as error:
        return error
    return None
