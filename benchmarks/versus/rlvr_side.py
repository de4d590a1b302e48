"""rlvr's `train` flow, with a clock on its parts."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import logged, serving

from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.spec import Spec
from rlvr.stages.verify.verifier import Verifier
from rlvr.stages.worker.local import Worker
from support.flows import train
from versus.limit import Sizes, needed_work

TIMED = {
    "sample": [(Worker, "sample")],
    "update": [(Worker, "update")],
    "verify": [(Verifier, "grade")],
    "checkpoints": [(ResidentPolicy, "checkpoint"), (ResidentPolicy, "await_checkpoint")],
}


def run(workspace: Path) -> dict[str, list[float]]:
    """Lists of seconds, and the `flops` and `bytes` that each iteration needed."""
    parts: dict[str, list[float]] = defaultdict(list)
    for part, methods in TIMED.items():
        for owner, name in methods:
            setattr(owner, name, _timed(getattr(owner, name), parts[part]))
    batches, update = [], Worker.update
    Worker.update = lambda worker, batch: batches.append(batch) or update(worker, batch)
    with serving(workspace):
        train(workspace)
    sizes = Sizes.of(Spec(workspace).base_model)
    flops, read = zip(*(needed_work(sizes, batch.samples()) for batch in batches), strict=True)
    work = {"flops": list(flops), "bytes": list(read)}
    return parts | work | {"iteration": logged(workspace, "seconds/iteration")}


def _timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def wrapper(*given: Any, **named: Any) -> Any:
        start = time.perf_counter()
        result = function(*given, **named)
        seconds.append(time.perf_counter() - start)
        return result

    return wrapper
