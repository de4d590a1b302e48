"""One iteration's sampling, in a thread of its own, beside the update of the iteration before."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.worker.cluster import Cluster


class Overlap:
    def __init__(self, cluster: Cluster, version: int) -> None:
        """The samplers hold that version, and keep it until both sides are done."""
        self._cluster, self._version = cluster, version

    def sampler(self, version: int) -> Sampler:
        if version != self._version:
            raise RuntimeError(f"Version {version} is asked for, not {self._version}")
        return self._cluster

    @contextmanager
    def running(self, sampling: Callable[[], None]) -> Iterator[None]:
        """A failure in sampling lets the block finish. One in the block stops the samplers."""
        with ThreadPoolExecutor(1, thread_name_prefix="rlvr-sampling") as thread:
            # Prefect finds a subflow's parent in the context.
            self._sampling = thread.submit(copy_context().run, sampling)
            try:
                yield
                self._sampling.result()
            except BaseException:
                self._cluster.stop_sampling()
                raise

    def succeeds(self) -> bool:
        """Waits for the sampling to end."""
        return self._sampling.exception() is None
