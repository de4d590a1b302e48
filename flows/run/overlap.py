"""One iteration's update, in a thread of its own, beside the sampling of the next.

That thread only waits for Ray. Tools and rewards stay in the main one, where a signal stops them.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context

from rlvr.stages.worker.cluster import Cluster


class Overlap:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.has_sampled: Future[bool] = Future()

    @contextmanager
    def running(self, training: Callable[[], None]) -> Iterator[None]:
        """The block samples. If one side fails, the other finishes, and its work is kept."""
        with ThreadPoolExecutor(1, thread_name_prefix="rlvr-update") as thread:
            update = thread.submit(copy_context().run, training)  # Prefect's parent flow is there
            try:
                with self._sampling(update):
                    yield
                update.result()
            finally:
                if not update.done():  # a signal has come
                    self.cluster.stop_training()

    @contextmanager
    def _sampling(self, update: Future[None]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.has_sampled.set_result(False)
            if isinstance(error, Exception):
                wait([update])
            raise
        self.has_sampled.set_result(True)
