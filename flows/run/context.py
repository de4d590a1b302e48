"""What flows share but cannot take as parameters: the loaded model, warm verifiers, the lock."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rlvr.flows.run.spec import Workspace
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.checkpoints import begin_checkpoint
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.problems import ProblemSet
from rlvr.stages.artifacts.samples import read_advantages, read_rollouts
from rlvr.stages.artifacts.tables import read_header
from rlvr.stages.errors import MismatchError, UserError
from rlvr.stages.update.batch import Sample, training_samples
from rlvr.stages.worker.interface import AnyWorker, start_worker

if TYPE_CHECKING:
    from rlvr.stages.verify.verifier import Verifier


class Run:
    """Each resource is acquired when first asked for, and released when the outermost flow ends."""

    def __init__(self, workspace: Workspace, resources: ExitStack) -> None:
        self.workspace, self.params = workspace, workspace.params
        self._resources = resources
        self._worker: AnyWorker | None = None
        self._iteration = 0
        """How many iterations the resident worker has behind it."""
        self._sealing: Future[None] | None = None
        resources.callback(self._drop_worker)

    @cached_property
    def problems(self) -> ProblemSet:
        return ProblemSet(self.workspace.problems / "train.parquet")

    @cached_property
    def verifier(self) -> "Verifier":
        from rlvr.stages.verify.verifier import Verifier

        verifier = Verifier(self.params.verify, self.workspace.user_files)
        self._resources.callback(verifier.close)
        return verifier

    @cached_property
    def journal(self) -> Journal:
        """The run's journal, locked."""
        self._resources.enter_context(self.workspace.journal.locked())
        return self.workspace.journal

    def read_from(self, journal: Journal) -> None:
        """Use these files in the journal's place, without a lock: for reading only."""
        self.journal = journal

    def files(self, iteration: int | None) -> IterationFiles:
        """An iteration of the journal, or with None the pilot."""
        return self.workspace.pilot if iteration is None else self.journal.files(iteration)

    def policy_after(self, iteration: int) -> AnyWorker:
        """The resident worker, brought to that iteration by a checkpoint and replay if need be."""
        if self._worker is None or self._iteration != iteration:
            self.await_checkpoint()
            start = self.journal.last_whole_checkpoint(iteration, warn) if iteration else 0
            if self._worker is None or not start <= self._iteration < iteration:
                self.load(start)
            if self._iteration < iteration:
                say(f"replaying the stored iterations {self._iteration + 1} to {iteration}")
            while self._iteration < iteration:
                self.train_on(self._iteration + 1)
        assert self._worker
        return self._worker

    def load(self, iteration: int) -> AnyWorker:
        """Make that checkpoint, known to be whole, the resident worker; 0 is the base model."""
        self._drop_worker()
        checkpoint = self.journal.checkpoint(iteration) if iteration else None
        self._worker, self._iteration = self.new_worker(checkpoint), iteration
        return self._worker

    def new_worker(self, checkpoint: Path | None) -> AnyWorker:
        base, journals = self.workspace.base_model, self.workspace.journals
        return start_worker(self.params, base, checkpoint, training=True, shared=journals)

    def train_on(self, iteration: int) -> dict[str, float]:
        """Apply an iteration's stored samples to the policy that drew them; return the metrics."""
        files, policy = self.files(iteration), self.workspace.policy_id(iteration - 1)
        rollouts = files.read("rollouts", read_rollouts)
        headers = {path: read_header(path) for path in files.draws("rollouts")}
        for path, header in headers.items():
            if header["policy"] != policy:
                raise UserError(
                    f"{path} was sampled from the policy {header['policy']}, not from {policy}, "
                    "which this update would change. Delete the file to sample it again."
                )
        samples = training_samples(rollouts, read_advantages(files.table("advantages"))[0])
        weigh = self.params.update.mismatch_weights
        if weigh is None:
            weigh = any(header["engine"] == "vllm" for header in headers.values())
        first = rollouts[0]
        witness = Sample(first.group, first.prompt_ids, first.token_ids, first.logprobs, 0.0)
        worker = self.policy_after(iteration - 1)
        try:
            metrics = worker.update(samples, iteration, weigh, witness)
        except MismatchError as error:
            stored = ", ".join(map(str, headers))
            raise UserError(f"{error} To sample this iteration again, delete {stored}.") from error
        self._iteration = iteration
        return metrics

    def checkpoint(self, iteration: int) -> None:
        """Save the policy now. In the background, seal the checkpoint and then prune older ones."""
        self.await_checkpoint()
        journal, save = self.journal, self.policy_after(iteration).save
        seal = begin_checkpoint(journal.checkpoint(iteration), iteration, save)

        def finish() -> None:
            seal()
            journal.prune_checkpoints(iteration, self.params.train.keep_checkpoints)

        self._sealing = self._background.submit(finish)

    def await_checkpoint(self) -> None:
        """Return once the last checkpoint is whole, or raise what kept it from being so."""
        sealing, self._sealing = self._sealing, None
        if sealing:
            sealing.result()

    @cached_property
    def _background(self) -> ThreadPoolExecutor:
        """First used after the journal is locked, so it ends before the lock is released."""
        thread = self._resources.enter_context(ThreadPoolExecutor(1))
        self._resources.callback(self.await_checkpoint)
        return thread

    def _drop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


_current: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def opened(workspace: Path) -> Iterator[Run]:
    """The run that an enclosing flow opened on this workspace, or else a new one."""
    run = _current.get()
    if run and run.workspace.root == workspace.resolve():
        yield run
        return
    with ExitStack() as resources:
        run = Run(Workspace(workspace), resources)
        resources.callback(_current.reset, _current.set(run))
        yield run
