"""What the prefix tree and the skipping of zero advantages each save in the update.

    python benchmarks/savings.py WORKSPACE [--iterations 1 10 20]

Takes stored iterations of a finished run, and computes their gradient at the base model in three
ways. The gradients must agree: a setting that changed them would be no saving.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import harness  # noqa: F401  sets the libraries' defaults


def main() -> None:
    import torch

    from rlvr.flows.run.resources import Run
    from rlvr.flows.run.spec import Spec
    from rlvr.stages.artifacts.layout import IterationFiles
    from rlvr.stages.artifacts.samples import read_advantages
    from rlvr.stages.policy.packing import pack
    from rlvr.stages.update.batch import TrainingBatch
    from rlvr.stages.update.gradient import Minibatch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--iterations", type=int, nargs="+", default=[1, 10, 20])
    options = parser.parse_args()
    with Run(Spec(options.workspace)) as run:
        worker, batches = run.policy.learner(0), []
        for iteration in options.iterations:
            files = IterationFiles(run.spec.artifacts, iteration)
            rows = enumerate(files.read("advantages", read_advantages))
            advantages = {row: each.advantage for row, each in rows if not each.masked}
            batches.append(TrainingBatch(files.rollouts(), advantages).samples())
        policy, shared = worker.policy, worker.policy.pack

        def padded(sequences, budget):
            return pack(sequences, budget, None)

        # An advantage that rounds to 0 in fp32 is computed like any other, and adds nothing.
        unskipped = [[replace(s, advantage=s.advantage or 1e-300) for s in b] for b in batches]
        ways = {
            "padded, every sample": (padded, unskipped),
            "zero advantages skipped": (padded, batches),
            "and the prefix tree": (shared, batches),
        }
        expected = None
        for name, (policy.pack, chosen) in ways.items():
            policy.model.zero_grad()
            start, tokens = time.perf_counter(), 0
            for samples in chosen:
                batch = Minibatch(policy, samples, run.spec.params, worker.budget)
                batch.backward()
                tokens += batch.sums["computed"]
            seconds = time.perf_counter() - start
            found = torch.cat([weight.grad.flatten() for weight in policy.model.parameters()])
            expected = found if expected is None else expected
            error = (found - expected).norm() / expected.norm()
            print(
                f"{name:24} {tokens / len(chosen):6.0f} tokens {seconds / len(chosen):6.2f} s an "
                f"iteration; gradient differs by {error:.1e}"
            )


if __name__ == "__main__":
    main()
