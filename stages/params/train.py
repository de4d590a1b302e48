"""The `train` section: how far a run goes, what changes on the way, and what is kept."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rlvr.stages.params.changes import Change, in_order
from rlvr.stages.params.section import EVALUATE, NO_EFFECT, PUBLISH, UPDATE, Section

MOST_CHANGES = 200
DECAY = UPDATE.when(lambda p: p.update.schedule != "constant")
SNAPSHOTS = PUBLISH.when(lambda p: p.train.snapshot_every)
BEST = EVALUATE.when(lambda p: p.train.publish == "best")
Changes = Annotated[list[Change], Field(max_length=MOST_CHANGES), AfterValidator(in_order)]


class TrainParams(Section):
    iterations: Annotated[PositiveInt, PUBLISH, DECAY] = 20
    stop_after: Annotated[PositiveInt | None, PUBLISH.when(lambda p: p.train.stop_after)] = None
    changes: Annotated[Changes, UPDATE.when(lambda p: p.train.changes)] = Field(
        default_factory=list
    )
    checkpoint_every: Annotated[PositiveInt, NO_EFFECT] = 5
    keep_checkpoints: Annotated[PositiveInt, NO_EFFECT] = 2
    snapshot_every: Annotated[NonNegativeInt, SNAPSHOTS] = 0
    snapshot_optimizer: Annotated[bool, SNAPSHOTS] = False
    publish: Annotated[Literal["last", "best"], BEST] = "last"
    best_by: Annotated[str | None, BEST] = None
    publish_checkpoint: Annotated[bool, PUBLISH] = True
    journal: Annotated[str, NO_EFFECT] = ".rlvr/runs"
    patience: Annotated[PositiveInt, NO_EFFECT] = 10
    max_mismatch: Annotated[PositiveFloat | None, NO_EFFECT] = None
    outage_wait: Annotated[NonNegativeFloat, NO_EFFECT] = 60.0
    on_outage: Annotated[Literal["stop", "mask"], NO_EFFECT] = "stop"
    on_software_change: Annotated[Literal["keep", "restart"], PUBLISH] = "keep"

    @property
    def last(self) -> int:
        """The iteration at which training ends. A schedule still counts to `iterations`."""
        return min(self.iterations, self.stop_after or self.iterations)

    def snapshots(self) -> range:
        every = self.snapshot_every
        return range(every, self.last + 1, every) if every else range(0)
