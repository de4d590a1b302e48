"""Several workers, as Ray actors, behind the interface of one."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.rollout.engine import Completion, Key, Request, Turn
from rlvr.stages.update.batch import TrainingBatch
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker.actor import Actor
from rlvr.stages.worker.network import ONE_HOST, forwarded_variables
from rlvr.stages.worker.ray_session import ray_session

GRACE_SECONDS = 5
"""A worker's death shows first as a broken connection in the others. Ray's notice follows."""


class Cluster:
    def __init__(
        self,
        params: Params,
        base: Path,
        checkpoint: Path | None,
        version: int,
        training: bool,
        shared: Path,
        code: UserCode | None,
    ) -> None:
        self.version = version
        self._actors: list[Any] = []
        self._places: list[str] = []
        with ExitStack() as resources:
            resources.enter_context(ray_session(params))
            meeting = resources.enter_context(_meeting_place(params, shared))
            resources.callback(self._stop_actors)
            self._start_actors(params)
            folders = (base.resolve(), checkpoint and checkpoint.resolve())
            starts = [
                actor.start.remote(rank, meeting, params, *folders, version, training, code)
                for rank, actor in enumerate(self._actors)
            ]
            self.tokenizer = load_tokenizer(base)
            self.engine_name, self._split, self.context_length = self._results(starts)[0]
            self._resources = resources.pop_all()

    def start_engine(self) -> str | None:
        warning: str | None = self._all("start_engine")
        return warning

    def use_version(self, version: int) -> None:
        self._all("use_version", version)

    def sample(
        self, requests: Sequence[Request], max_tokens: int, temperature: float
    ) -> list[Completion]:
        """Each engine takes a run of requests, so a prompt's samples mostly stay together.

        The workers of one engine get the same run and give the same answer.
        """
        engines = len(self._actors) // self._split
        bounds = pairwise(len(requests) * engine // engines for engine in range(engines + 1))
        runs = [requests[start:stop] for start, stop in bounds]
        calls = [
            actor.call.remote("sample", runs[rank // self._split], max_tokens, temperature)
            for rank, actor in enumerate(self._actors)
        ]
        return [each for run in self._results(calls)[:: self._split] for each in run]

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        """A group stays with the engine that has its earlier turns. Tools run in this process."""
        engines, calls = len(self._actors) // self._split, []
        for rank, actor in enumerate(self._actors):
            own = {key: t for key, t in turns.items() if key[0] % engines == rank // self._split}
            calls.append(actor.call.remote("advance", own, list(playing), temperature))
        ended = self._results(calls)[:: self._split]
        return {key: completion for each in ended for key, completion in each.items()}

    def episodes_at_once(self, longest: int) -> int:
        return int(self._all("episodes_at_once", longest) * len(self._actors) // self._split)

    def stop_tokens(self) -> frozenset[int]:
        return frozenset(self._all("stop_tokens"))

    def decode(self, completion: Completion) -> str:
        return completion.text(self.tokenizer)

    def update(self, batch: TrainingBatch) -> dict[str, float]:
        metrics = dict(self._all("update", batch))
        self.version += 1
        return metrics

    def save(self, folder: Path) -> None:
        self._all("save", folder.resolve())

    def save_policy(self, folder: Path) -> None:
        self._all("save_policy", folder.resolve())

    def checkpoint_bytes(self) -> int:
        return int(self._all("checkpoint_bytes"))

    def machine(self) -> dict[str, str | int]:
        return dict(self._all("machine"))

    def engine_advice(self) -> str | None:
        advice: str | None = self._all("engine_advice")
        return advice

    def take_update_advice(self) -> str | None:
        advice: str | None = self._all("take_update_advice")
        return advice

    def close(self) -> None:
        self._resources.close()

    def _start_actors(self, params: Params) -> None:
        import ray

        size, offered = params.cluster.workers, ray.cluster_resources()
        on_gpu = params.compute.device == "cuda" or (
            params.compute.device == "auto" and "GPU" in offered
        )
        for kind in ["GPU", "CPU"] if on_gpu else ["CPU"]:
            if offered.get(kind, 0) < size:  # Ray would wait for ever
                raise UserError(
                    f"cluster.workers is {size}, and each worker needs a {kind}, but Ray has "
                    f"{offered.get(kind, 0):g}. Lower cluster.workers, or add nodes."
                )
        actor = ray.remote(num_cpus=1, num_gpus=int(on_gpu))(Actor)
        self._actors = [actor.remote() for _ in range(size)]
        defaults, threads = ({}, None) if params.cluster.address else (ONE_HOST, _threads(size))
        defaults = defaults | forwarded_variables()
        places = self._results([each.configure.remote(defaults, threads) for each in self._actors])
        order = sorted(range(size), key=places.__getitem__)  # an engine's workers share a node
        self._actors = [self._actors[index] for index in order]
        self._places = [f"pid {pid} on {host}" for host, pid in sorted(places)]

    def _stop_actors(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)

    def _all(self, method: str, *arguments: Any) -> Any:
        """Call every worker. They agree, so the first one answers."""
        return self._results([actor.call.remote(method, *arguments) for actor in self._actors])[0]

    def _results(self, calls: list[Any]) -> list[Any]:
        """By rank. The first failure stops all workers, as the rest may be waiting for that one."""
        import ray

        pending = calls
        while pending:
            done, pending = ray.wait(pending)
            if _failure(done[0]):
                ended = ray.wait(calls, num_returns=len(calls), timeout=GRACE_SECONDS)[0]
                failures = {calls.index(c): error for c in ended if (error := _failure(c))}
                self._stop_actors()
                raise self._root_cause(failures)
        return list(ray.get(calls))

    def _root_cause(self, failures: dict[int, Exception]) -> Exception:
        from ray.exceptions import RayTaskError

        for rank, error in failures.items():
            if not isinstance(error, RayTaskError):
                place = f" ({self._places[rank]})" if self._places else ""
                died = UserError(
                    f"Worker {rank + 1} of {len(self._actors)}{place} died, so the run has "
                    "stopped. Nothing stored is lost: the same command resumes it, also with "
                    "another cluster.workers. If memory ran out, lower compute.micro_batch_tokens."
                )
                died.__cause__ = error
                return died
        causes = (getattr(error, "cause", None) for error in failures.values())
        mistakes = [cause for cause in causes if isinstance(cause, UserError)]
        return [*mistakes, *failures.values()][0]


@contextmanager
def _meeting_place(params: Params, shared: Path) -> Iterator[Path]:
    """Where workers find each other. It is new, so one that sees it shares this storage."""
    parent = shared.resolve() if params.cluster.address else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".workers-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _failure(call: Any) -> Exception | None:
    import ray

    try:
        ray.get(call)
    except ray.exceptions.RayError as error:
        return error
    return None


def _threads(workers: int) -> int | None:
    """An equal share of this machine's cores, unless the user has chosen."""
    if "OMP_NUM_THREADS" in os.environ:
        return None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // workers)
