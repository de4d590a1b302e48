"""Where an iteration's files lie."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.tables import Header, read_header

Row = TypeVar("Row")


@dataclass(frozen=True)
class IterationFiles:
    """One iteration in a journal, or among the published artifacts."""

    folder: Path
    iteration: int
    _written: dict[Path, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_pilot(self) -> bool:
        return isinstance(self, PilotFiles)

    def table(self, name: str, draw: int = 0) -> Path:
        further = f".{draw}" if draw else ""
        return self.folder / name / f"{self.iteration:04}{further}.parquet"

    @property
    def summary(self) -> Path:
        return self.folder / "summaries" / f"{self.iteration:04}.json"

    def draws(self, name: str) -> list[Path]:
        """The stored files of one table, a file per draw."""
        return list(takewhile(Path.exists, (self.table(name, draw) for draw in count())))

    def keeps(self, name: str, fingerprint: str, draw: int = 0) -> bool:
        """Whether that table need not be made again. The pilot is made whenever DVC asks."""
        if self.is_pilot or not self.table(name, draw).exists():
            return False
        header = read_header(self.table(name, draw))
        return bool(header["format"] == 1 or header["fingerprint"] == fingerprint)

    def store(self, batch: Batch, draw: int, fingerprint: str, **facts: Any) -> None:
        path = self.table("rollouts", draw)
        self._written[path] = batch.write(path, fingerprint, **facts)

    def rollouts(self, draw: int | None = None) -> Batch:
        """Of one draw, or of all. No draw at all is an error, once a column is asked for."""
        paths = self.draws("rollouts") if draw is None else []
        return Batch(*paths or [self.table("rollouts", draw or 0)], held=self._written)

    def read(
        self,
        name: str,
        reader: Callable[[Path], tuple[list[Row], Header]],
        draws: int | None = None,
    ) -> list[Row]:
        """The rows of every draw, or of the first `draws`. No draw at all is an error."""
        paths = self.draws(name)[:draws] or [self.table(name)]
        return [row for path in paths for row in reader(path)[0]]


@dataclass(frozen=True)
class PilotFiles(IterationFiles):
    """The first draw of iteration 1, made before training so that variants can share it."""

    iteration: int = 1

    def table(self, name: str, draw: int = 0) -> Path:
        return self.folder / (f"{name}.{draw}.parquet" if draw else f"{name}.parquet")
