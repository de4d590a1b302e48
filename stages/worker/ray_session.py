"""Connecting to Ray, or starting one that talks to nothing outside this machine."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from rlvr.stages.errors import UserError, first_line
from rlvr.stages.params.settings import Params
from rlvr.stages.worker.reaper import reaping_agents

ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, this works on Linux too. Without it Ray swaps 127.0.0.1 for the address that
it finds by opening a socket towards a public DNS server, and listens there."""


@contextmanager
def ray_session(params: Params) -> Iterator[None]:
    """A connection that this process has already is used, and left open."""
    if not find_spec("ray"):
        raise UserError("cluster.workers, samplers and address need Ray: add the [ray] extra.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as last:
        try:
            with _keeping_sigterm_handler():
                if params.cluster.address:
                    _connect(params.cluster.address)
                else:
                    _start(params)
                    last.enter_context(reaping_agents())
            yield
        finally:
            ray.shutdown()


def _start(params: Params) -> None:
    import ray

    with without_outside_calls():
        ray.init(
            "local",
            num_cpus=params.cluster.size,
            num_gpus=0 if params.compute.device == "cpu" else None,
            resources={"TPU": 0},  # on finding one, Ray would ask a metadata service about it
            object_store_memory=2**30,  # samples pass through it, and weights in parcels
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


@contextmanager
def without_outside_calls() -> Iterator[None]:
    """A Ray that starts in this block has no API server, and stays on loopback.

    The API server starts even with no dashboard, and even with usage reports off it asks three
    clouds' metadata services where it is. Actors do not need it, and no option leaves it out.
    """
    from ray._private import node, ray_constants

    # Read first, so that Ray is not started if it has moved either name.
    saved = node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER
    variables = os.environ.copy()
    try:
        node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        ray_constants.ENABLE_RAY_CLUSTER = False  # this process read ON_LOOPBACK at import
        os.environ.update(ON_LOOPBACK)
        yield
    finally:
        node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER = saved  # type: ignore[method-assign]
        os.environ.clear()
        os.environ.update(variables)


def _connect(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        cause = first_line(error)
        raise UserError(
            f"cluster.address: no Ray cluster answers at {address} ({cause}). Run this on one of "
            "its nodes, or set the address to null for a local Ray."
        ) from error


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Ray's own handler would end the process without releasing what the run holds."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
