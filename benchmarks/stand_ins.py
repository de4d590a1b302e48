"""`rlvr train` without a model or a verifier, for bookkeeping.py. It suits any revision."""

import contextlib
import importlib
import resource
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import psutil

from rlvr.flows.cli import main
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.rollout.engine import Completion
from rlvr.stages.rollout.torch_engine import TorchEngine
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.verify.verdict import Verdict
from rlvr.stages.verify.verifier import Verifier
from rlvr.stages.worker.local import Worker

RANDOM = np.random.default_rng(0)
WORDS = np.array(["".join(RANDOM.choice([*"etaoinshr0123+="], n % 5 + 1)) for n in range(150_000)])
excluded, marks, idle, locked_at = [0.0], [], [], []


def stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*given: Any) -> Any:
        start = time.thread_time()
        result = function(*given)
        excluded[0] += time.thread_time() - start
        return result

    return timed


def mark() -> None:
    marks.append(time.process_time() - excluded[0])
    idle.append(psutil.Process().memory_info().rss)


@stand_in
def sample(_: object, requests: list[Any], length: int, *others: object) -> list[Completion]:
    if sys.argv[0] == "resume":
        print(f"measured: {time.perf_counter() - locked_at[0]:.1f} s to the first sample")
        raise KeyboardInterrupt
    mark()
    drawn = (
        ((RANDOM.zipf(1.2, length) % len(WORDS)), -RANDOM.exponential(size=length))
        for _ in requests
    )
    make = getattr(Completion, "of", Completion)
    return [make(tokens.tolist(), logprobs.tolist(), True) for tokens, logprobs in drawn]


def backward(batch: Minibatch) -> None:
    """What the host makes for each pass counts. The pass itself does not."""
    for pack in batch.packs:
        assert len(pack.tokens) == len(pack.positions) and pack.paths
        if hasattr(batch, "_padded"):
            batch._padded(pack, "sampler_logprobs"), batch._padded(pack, "loss_mask")
        else:
            batch._sampler_logprobs(pack)
    batch.sums["compared"] += batch.objective.tokens


def run() -> None:
    for module in (
        "mlflow.store.tracking.sqlalchemy_store",
        "transformers.models.llama.modeling_llama",
    ):
        importlib.import_module(module)
    locked = Journal.locked
    Journal.locked = lambda journal: locked_at.append(time.perf_counter()) or locked(journal)
    TorchEngine.sample, Minibatch.backward = sample, backward
    Worker.decode = stand_in(lambda _, each: " ".join(WORDS[each.token_ids].tolist()))
    Verifier.grade = stand_in(
        lambda _, attempts: [
            Verdict.of(RANDOM.choice(["correct", "wrong"]).item()) for _ in attempts
        ]
    )
    sys.argv = [sys.argv[1], "train"]
    with contextlib.suppress(SystemExit):
        main()
    if marks:
        ended, seconds = time.process_time() - excluded[0], np.diff(marks)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(
            f"measured: {median(seconds):.2f} CPU seconds ({', '.join(f'{s:.2f}' for s in seconds)}"
            f"; the last, with publishing all, {ended - marks[-1]:.2f}), and at most "
            f"{(peak - idle[0]) / 1e9:.2f} GB above the {idle[0] / 1e9:.2f} GB held before"
        )


if __name__ == "__main__":
    run()
