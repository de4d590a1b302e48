"""The policy that stays in memory through a run, and its checkpoints."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from rlvr.flows.run.overlap import Overlap
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import link, read_json
from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.checkpoints import OPTIMISER, POLICY, begin_checkpoint, checkpoint_fault
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.samples import read_advantages
from rlvr.stages.artifacts.tables import Header, read_header
from rlvr.stages.errors import CompileError, MismatchError, UserError
from rlvr.stages.params.rollout import TURN_SETTINGS
from rlvr.stages.params.settings import Params
from rlvr.stages.rollout.engine import Sampler
from rlvr.stages.rollout.stage import Play, single_turns
from rlvr.stages.update.batch import TrainingBatch, probe_samples
from rlvr.stages.update.learner import Learner
from rlvr.stages.worker.cluster import Cluster
from rlvr.stages.worker.start import AnyWorker, start_sampler, start_worker

if TYPE_CHECKING:
    from rlvr.stages.episodes.stage import Environments

Result = TypeVar("Result")


class ResidentPolicy:
    """Loaded when first needed. Version N is the policy after N iterations; 0 is the base."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._worker: AnyWorker | None = None
        self._samples, self._compiles = False, spec.params.compute.torch_compile
        self._background = ThreadPoolExecutor(1)
        self._sealing: Future[None] | None = None
        self._environments: dict[str, Environments] = {}
        self._overlap: Overlap | None = None
        self._learns = True
        """False while the worker holds a snapshot that lacks the optimizer state."""

    def holds(self, version: int) -> bool:
        return self._worker is not None and self._worker.version == version

    def sampler(self, version: int) -> Sampler:
        if self._overlap:  # the learner may be ahead by now, and is another thread's
            self._overlap.cluster.use_version(version)
            return self._overlap.cluster
        self._samples = True
        if not self.holds(version) and (folder := self._whole(version, POLICY)):
            self._start(version, folder)
        worker = self._worker if self._worker and self.holds(version) else self._bring_to(version)
        worker.use_version(version)
        return worker

    @contextmanager
    def training_beside(self, version: int, training: Callable[[], None]) -> Iterator[None]:
        """The block samples from the version that `training` updates. On one device it is first."""
        if not self.spec.params.cluster.samplers:
            yield
            training()
            return
        self._samples = True
        cluster = self._bring_to(version)
        assert isinstance(cluster, Cluster)
        cluster.use_version(version)
        self.spec.identity.policy(version + 1)  # so that the two threads only read its names
        self._overlap = Overlap(cluster)
        try:
            with self._overlap.running(training):
                yield
            return
        except CompileError as error:
            cause = str(error)
        finally:
            self._overlap = None
        self._stop_compiling(cause)
        training()

    def check_engine(self, rollouts: Batch, iteration: int) -> None:
        """On samples that it has just drawn, and that no update will compare with their policy."""
        version = self.spec.params.sampled_by(iteration)

        def check() -> None:
            worker = self._overlap.cluster if self._overlap else self._worker
            (worker or self._bring_to(version)).check_engine(probe_samples(rollouts), iteration)

        self._compiled_or_not(check)

    def play_for(self, params: Params) -> Play:
        """How it answers under these settings. Environments stay loaded beside it."""
        if not self.spec.params.has_episodes:
            return single_turns
        from rlvr.stages.episodes.stage import Environments

        key = params.rollout.model_dump_json(include={*TURN_SETTINGS})
        if key not in self._environments:
            phases = self.spec.params.phases().values()
            sources = [source for phase in phases for source in phase.data.sources()]
            self._environments[key] = Environments(params, self.spec.code, sources)
        return self._environments[key].play

    def learner(self, version: int) -> Learner:
        return self._bring_to(version)

    def load(self, version: int, to_sample: bool = False) -> None:
        """Start from that version's checkpoint, which is known to be whole."""
        self._samples |= to_sample
        self._start(version, self.spec.journal.saved(version) if version else None)

    def _start(self, version: int, checkpoint: Path | None) -> None:
        self._drop_worker()
        spec, self._learns = self.spec, not checkpoint or (checkpoint / OPTIMISER).exists()

        def start(params: Params) -> AnyWorker:
            given = (params, spec.base_model, checkpoint, version)
            return start_worker(*given, training=True, shared=spec.journals, code=spec.code)

        params = spec.params.changed("compute", torch_compile=self._compiles)
        self._worker = start_sampler(params, start, warn) if self._samples else start(params)

    def learn(self, files: IterationFiles, rollouts: Batch) -> dict[str, float]:
        """Apply an iteration's stored samples to the policy before it; return the metrics."""
        spec, version = self.spec, files.iteration - 1
        policy = spec.identity.policy(spec.params.sampled_by(files.iteration))
        lags = spec.params.lags(files.iteration)
        headers = {path: read_header(path) for path in files.draws("rollouts")}
        for path, header in headers.items():
            if header["policy"] != policy and not _is_ours_in_format_1(header, spec, version):
                raise UserError(
                    f"{path} was sampled from the policy {header['policy']}, not from {policy}, "
                    "which this update expects. Delete the file to sample it again."
                )
        weigh = spec.params.at(files.iteration).update.mismatch_weights
        if weigh is None:
            weigh = lags or any(header["engine"] == "vllm" for header in headers.values())
        rows = zip(range(len(rollouts)), read_advantages(files.table("advantages"))[0], strict=True)
        advantages = {row: each.advantage for row, each in rows if not each.masked}
        try:
            batch = TrainingBatch(rollouts, advantages, weigh, lags)
            metrics = self._compiled_or_not(lambda: self.learner(version).update(batch))
        except MismatchError as error:
            stored = ", ".join(map(str, headers))
            raise UserError(f"{error} To sample this iteration again, delete {stored}.") from error
        warn(self.learner(version + 1).take_update_advice())
        return metrics

    def checkpoint(self, version: int) -> None:
        """Save the policy now. In the background, seal the checkpoint and then prune older ones."""
        self.await_checkpoint()
        spec, save = self.spec, self.learner(version).save
        seal = begin_checkpoint(spec.journal.checkpoint(version), version, save)

        overlap = self._overlap

        def finish() -> None:
            seal()
            # Until the next samples are stored, a resumed run needs an older policy to draw them.
            if not overlap or overlap.has_sampled.result():
                spec.journal.prune_checkpoints(version, spec.params.train.keep_checkpoints)

        self._sealing = self._background.submit(finish)

    def keep(self, version: int, folder: Path, with_optimizer: bool) -> None:
        """Make a snapshot. What a checkpoint or another snapshot holds is linked, not written."""
        parts = (POLICY, OPTIMISER) if with_optimizer else (POLICY,)
        source = self._whole(version, parts[-1])

        def save(partial: Path) -> None:
            if source:
                for part in parts:
                    link(source / part, partial / part)
            elif with_optimizer:
                self.learner(version).save(partial)
            else:
                self.learner(version).save_policy(partial / POLICY)

        begin_checkpoint(folder, version, save)()

    def await_checkpoint(self) -> None:
        """Return once the last checkpoint is whole, or raise what kept it from being so."""
        sealing, self._sealing = self._sealing, None
        if sealing:
            sealing.result()

    def close(self) -> None:
        try:
            with self._background:
                self.await_checkpoint()
        finally:
            for each in self._environments.values():
                each.close()
            self._drop_worker()

    def _compiled_or_not(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except CompileError as error:
            if self._overlap:  # the samplers are still needed
                raise
            cause = str(error)
        self._stop_compiling(cause)
        return work()

    def _stop_compiling(self, cause: str) -> None:
        """Some of the iteration's steps may have been taken, so that version is made again."""
        warn(cause)
        self._compiles = False
        self._drop_worker()
        gc.collect()

    def _bring_to(self, version: int) -> AnyWorker:
        """By a checkpoint and replay, if need be."""
        if not self._learns:
            self._drop_worker()
        if not self.holds(version):
            self.await_checkpoint()
            start = self.spec.journal.last_whole_checkpoint(version, warn) if version else 0
            if not (self._worker and start <= self._worker.version < version):
                self.load(start)
        assert self._worker
        if self._worker.version < version:
            say(f"replaying the stored iterations {self._worker.version + 1} to {version}")
        while self._worker.version < version:
            files = self.spec.files(self._worker.version + 1)
            self.learn(files, files.rollouts())
        return self._worker

    def _whole(self, version: int, part: str) -> Path | None:
        """A checkpoint or snapshot of that version which has this part."""
        self.await_checkpoint()
        kept = self.spec.journal.kept(version) if version else []
        return next((f for f in kept if (f / part).exists() and not checkpoint_fault(f)), None)

    def _drop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


def _is_ours_in_format_1(header: Header, spec: Spec, version: int) -> bool:
    key, _, number = str(header["policy"]).partition(":")
    records = [spec.journal.record] if spec.journal.record.exists() else []
    records += [spec.artifacts / "checkpoint" / "run.json"] if spec.published_key() else []
    keys = [read_json(record).get(name) for record in records for name in ("key", "began_as")]
    return number == str(version) and key in keys
