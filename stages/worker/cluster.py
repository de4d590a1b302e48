"""Several workers, as Ray actors, behind the interface of one.

Each both samples and trains, unless there are `cluster.samplers`. Those may then be called from one
thread while the learners are from another.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvr.stages.errors import EngineError, UserError
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.rollout.engine import Completion, Key, Report, Request, Turn
from rlvr.stages.update.batch import Sample, TrainingBatch
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker.actors import Actors
from rlvr.stages.worker.mailbox import Mailbox
from rlvr.stages.worker.network import ONE_HOST, forwarded_variables
from rlvr.stages.worker.ray_session import ray_session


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
        self.version = self._sampling_version = version
        cluster = params.cluster
        with ExitStack() as resources:
            resources.enter_context(ray_session(params))
            meeting = resources.enter_context(_meeting_place(params, shared))
            on_gpu, groups, starts = _takes_gpus(params), [], []
            roles = (
                [("Worker", cluster.workers, training)] if training or not cluster.samplers else []
            )
            roles += [("Sampler", cluster.samplers, False)] if cluster.samplers else []
            for title, size, _ in roles:
                groups.append(Actors(title, size, on_gpu))
                resources.callback(groups[-1].stop)
            given = (params, base.resolve(), checkpoint and checkpoint.resolve(), version, code)
            for group, (_, _, trains) in zip(groups, roles, strict=True):
                starts.append(group.start(*_environment(params), meeting, *given, trains))
            self.tokenizer = load_tokenizer(base)
            for group, calls in zip(groups, starts, strict=True):
                self.engine_name, self._split, self.context_length = group.results(calls)[0]
            self._learners, self._samplers = groups[0], groups[-1]
            self._resources = resources.pop_all()

    def start_engine(self) -> str | None:
        warning: str | None = self._samplers.ask("start_engine")
        return warning

    def use_version(self, version: int) -> None:
        """Samplers of their own refuse to draw from a version that they have not been handed."""
        is_split = self._samplers is not self._learners
        if is_split and version != self._sampling_version and version == self.version:
            self._hand_over()
        self._samplers.ask("use_version", version)

    def sample(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        report: Report | None = None,
    ) -> list[Completion]:
        """Each engine takes a run of requests, so a prompt's samples mostly stay together.

        The workers of one engine get the same run and give the same answer.
        """
        engines, calls = len(self._samplers) // self._split, []
        bounds = list(pairwise(len(requests) * engine // engines for engine in range(engines + 1)))
        if report:
            self._mailbox.begin_draw()
        for rank in range(len(self._samplers)):
            start, stop = bounds[rank // self._split]
            sender = self._mailbox.sender(start) if report and rank % self._split == 0 else None
            given = (requests[start:stop], max_tokens, temperature, sender)
            calls.append(self._samplers.call(rank, "sample", *given))
        deliver = partial(self._mailbox.deliver, report) if report else lambda: None
        runs = self._samplers.results(calls, deliver)[:: self._split]
        return [each for run in runs for each in run]

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        """A group stays with the engine that has its earlier turns. Tools run in this process."""
        engines, calls = len(self._samplers) // self._split, []
        for rank in range(len(self._samplers)):
            own = {key: t for key, t in turns.items() if key[0] % engines == rank // self._split}
            calls.append(self._samplers.call(rank, "advance", own, list(playing), temperature))
        ended = self._samplers.results(calls)[:: self._split]
        return {key: completion for each in ended for key, completion in each.items()}

    def episodes_at_once(self, longest: int) -> int:
        each = self._samplers.ask("episodes_at_once", longest)
        return int(each * len(self._samplers) // self._split)

    def stop_tokens(self) -> frozenset[int]:
        return frozenset(self._samplers.ask("stop_tokens"))

    def decode(self, completion: Completion) -> str:
        return completion.text(self.tokenizer)

    def check_engine(self, samples: Sequence[Sample], iteration: int) -> None:
        self._samplers.ask("check_engine", samples, iteration)

    def stop_training(self) -> None:
        """From another thread than the one that waits for the learners."""
        self._learners.stop()

    def update(self, batch: TrainingBatch) -> dict[str, float]:
        metrics = dict(self._learners.ask("update", batch))
        self.version += 1
        return metrics

    def save(self, folder: Path) -> None:
        self._learners.ask("save", folder.resolve())

    def save_policy(self, folder: Path) -> None:
        self._learners.ask("save_policy", folder.resolve())

    def checkpoint_bytes(self) -> int:
        return int(self._learners.ask("checkpoint_bytes"))

    def machine(self) -> dict[str, str | int]:
        return dict(self._learners.ask("machine"))

    def engine_advice(self) -> str | None:
        advice: str | None = self._samplers.ask("engine_advice")
        return advice

    def take_update_advice(self) -> str | None:
        advice: str | None = self._learners.ask("take_update_advice")
        return advice

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _mailbox(self) -> Mailbox:
        mailbox = Mailbox()
        self._resources.callback(mailbox.close)
        return mailbox

    def _hand_over(self) -> None:
        """Through Ray's object store. One parcel is packed while the one before is unpacked."""
        learners, samplers = self._learners, self._samplers
        unpacking: list[object] = []
        for number in range(learners.ask("count_parcels")):
            packing = learners.calls("pack", number)
            learners.results(packing)
            samplers.results(unpacking)
            unpacking = samplers.calls("unpack", packing[0], self.version)
        sums = [side.calls("checksums") for side in (learners, samplers)]
        samplers.results(unpacking)
        sent, held = learners.results(sums[0])[0], samplers.results(sums[1])[0]
        if wrong := [name for name in sent | held if sent.get(name) != held.get(name)]:
            raise EngineError(f"The samplers' copy of {wrong[0]} differs from the learners'.")
        self._sampling_version = self.version


def _takes_gpus(params: Params) -> bool:
    import ray

    cluster, offered = params.cluster, ray.cluster_resources()
    on_gpu = params.compute.device == "cuda" or (
        params.compute.device == "auto" and "GPU" in offered
    )
    for kind in ["GPU", "CPU"] if on_gpu else ["CPU"]:
        if offered.get(kind, 0) < cluster.size:  # Ray would wait for ever
            raise UserError(
                f"{cluster.size_name} is {cluster.size}, and each worker needs a {kind}, but Ray "
                f"has {offered.get(kind, 0):g}. Lower {cluster.size_name}, or add nodes."
            )
    return on_gpu


def _environment(params: Params) -> tuple[dict[str, str], int | None]:
    """Each actor's variables and threads."""
    if params.cluster.address:
        return forwarded_variables(), None
    return ONE_HOST | forwarded_variables(), _threads(params.cluster.size)


@contextmanager
def _meeting_place(params: Params, shared: Path) -> Iterator[Path]:
    """Where workers find each other. It is new, so one that sees it shares this storage."""
    parent = shared.resolve() if params.cluster.address else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".workers-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _threads(workers: int) -> int | None:
    """An equal share of this machine's cores, unless the user has chosen."""
    if "OMP_NUM_THREADS" in os.environ:
        return None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // workers)
