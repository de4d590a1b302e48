"""Passing on each group as soon as its last sample has ended, so that grading can begin."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from rlvr.stages.artifacts.batch import Batch

OnGroups = Callable[[Batch], None]


class WholeGroups:
    def __init__(
        self, groups: Sequence[int], batch_of: Callable[[list[int]], Batch], on_groups: OnGroups
    ) -> None:
        """`groups[i]` is that of row i, and `batch_of` takes rows that have ended."""
        self._groups, self._batch_of, self._on_groups = groups, batch_of, on_groups
        self._ended: dict[int, list[int]] = defaultdict(list)
        self._size, self._left = len(groups) // len(set(groups)), len(groups)

    def add(self, rows: Iterable[int]) -> None:
        """The groups that end last are not passed on: the whole draw follows at once."""
        whole: list[int] = []
        for row in rows:
            self._left -= 1
            (ended := self._ended[self._groups[row]]).append(row)
            whole += ended if len(ended) == self._size else []
        if whole and self._left:
            self._on_groups(self._batch_of(sorted(whole)))
