"""Who takes part in an update. `sharded.py` has the process group of several workers."""

from collections.abc import Callable, Sequence

from torch import Tensor

from rlvr.stages.policy.model import Policy


class ProcessGroup:
    """One worker, alone. In a larger group, all workers make the same calls in the same order."""

    rank, size = 0, 1

    def exchange(self, figures: dict[str, float]) -> Sequence[dict[str, float]]:
        """Every worker's figures, by rank."""
        return [figures]

    def forward(self, policy: Policy, compute: Callable[[], Tensor]) -> Tensor:
        """Run one micro-batch's forward pass through `policy`."""
        return compute()


ONE_PROCESS = ProcessGroup()
