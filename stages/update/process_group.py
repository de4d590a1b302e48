"""Who takes part in an update. `sharded.py` has the process group of several workers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence


class ProcessGroup:
    """One worker, alone. In a larger group, all workers make the same calls in the same order."""

    rank, size = 0, 1

    def exchange(self, figures: dict[str, float]) -> Sequence[dict[str, float]]:
        """Every worker's figures, by rank."""
        return [figures]

    def totals(self, figures: Iterable[dict[str, float]]) -> dict[str, float]:
        """Over these, and over the workers."""
        totals: dict[str, float] = defaultdict(float)
        for own in figures:
            for sums in self.exchange(own):
                for name, value in sums.items():
                    totals[name] += value
        return totals

    def rows_of(self, count: int) -> slice:
        """This worker's run of so many rows, as torch.chunk divides them."""
        each = -(-count // self.size)
        return slice(self.rank * each, (self.rank + 1) * each)


ONE_PROCESS = ProcessGroup()
