"""What a command holds while it works on a run: the model, warm verifiers, the journal's lock."""

from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from rlvr.flows.run.resident import ResidentPolicy
from rlvr.flows.run.spec import Spec
from rlvr.stages.artifacts.journal import Journal

if TYPE_CHECKING:
    from rlvr.stages.verify.verifier import Verifier


class Run(ExitStack):
    """Each resource is acquired when first asked for, and released at the end of the block."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.policy = spec, ResidentPolicy(spec)
        self._lock = self.enter_context(ExitStack())  # outlasts a checkpoint that is being sealed
        self.callback(self.policy.close)

    @cached_property
    def verifier(self) -> "Verifier":
        from rlvr.stages.verify.verifier import Verifier

        return self.enter_context(Verifier(self.spec.params.verify, self.spec.code))

    @cached_property
    def journal(self) -> Journal:
        """The run's journal, locked."""
        self._lock.enter_context(self.spec.journal.locked())
        return self.spec.journal
