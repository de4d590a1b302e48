"""The policies that outlast their checkpoints: snapshots, and the best so far."""

import os
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from rlvr.flows.run.experiment import evaluation_conditions, stored_evaluation
from rlvr.flows.run.record import TRIAL
from rlvr.flows.run.resources import Run
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.artifacts.atomic import read_json, remove
from rlvr.stages.artifacts.checkpoints import OPTIMISER, checkpoint_fault
from rlvr.stages.artifacts.journal import Journal, numbered
from rlvr.stages.evaluate.stage import stored_sets


class Keeper:
    def __init__(self, run: Run) -> None:
        self._run, self._journal, self._params = run, run.journal, run.spec.params
        train = self._params.train
        self._snapshots = dict.fromkeys(train.snapshots(), train.snapshot_optimizer)
        """By iteration, whether with the optimizer's state."""
        # Where one branch starts, others are likely to: only the first has to replay up to there.
        for change in self._params.until(train.last).train.changes:
            is_comparisons_fork = TRIAL in os.environ and "seed" in change.set
            if change.after == self._journal.reached() or is_comparisons_fork:
                self._snapshots[change.after] = True
                sampler = self._params.sampled_by(change.after + 1)
                if sampler and not self._journal.files(change.after + 1).draws("rollouts"):
                    self._snapshots.setdefault(sampler, False)
        for folder in filter(Path.exists, map(self._journal.snapshot, self._snapshots)):
            if fault := checkpoint_fault(folder):
                warn(f"Snapshot {folder.name} {fault}, so it is made again.")
                remove(folder)

    def announce(self, done: int) -> None:
        """What it costs to get back the trained policies that the settings now ask for."""
        journal, unscored = self._journal, self._unscored(done)
        lacking = [n for n in self._snapshots if n <= done and self._lacks_snapshot(n)]
        wanted = [n for n in (*unscored, *lacking) if not journal.kept(n)]
        wanted += [n for n in lacking if self._snapshots[n]]
        if updates := {n for end in wanted for n in self._replayed_for(end)}:
            say(
                f"policies that were not kept are needed again, which replays "
                f"{replay_cost(journal, updates)}; train.snapshot_every keeps them"
            )
        if self._params.best_by and (best := self._best(done)) and not journal.kept(best):
            say(
                f"the best policy so far, that after iteration {best}, was not kept: unless "
                f"it is beaten, publishing replays {replay_cost(journal, self._replayed_for(best))}"
            )

    def keep(self, iteration: int) -> None:
        """After that iteration's evaluation, if it has one."""
        policy = self._run.policy
        if self._lacks_snapshot(iteration):
            policy.keep(iteration, self._journal.snapshot(iteration), self._snapshots[iteration])
        is_candidate = self._params.best_by and iteration in self._params.evaluations()
        if is_candidate and policy.holds(iteration) and self._best(iteration) == iteration:
            self._keep_best(iteration)

    def best(self) -> int | None:
        """The iteration to publish, unless that is simply the last. Its policy is then kept."""
        if not (self._params.best_by and (best := self._best(self._params.train.last))):
            return None
        self._keep_best(best)
        say(f"the best policy on {self._params.best_by} is that after iteration {best}")
        return best

    def _replayed_for(self, iteration: int) -> range:
        start = max((n for n in self._journal.resumable() if n <= iteration), default=0)
        return range(start + 1, iteration + 1)

    def _lacks_snapshot(self, iteration: int) -> bool:
        if iteration not in self._snapshots:
            return False
        folder = self._journal.snapshot(iteration)
        return not (folder / OPTIMISER if self._snapshots[iteration] else folder).exists()

    def _unscored(self, done: int) -> list[int]:
        spec = self._run.spec
        due = [n for n in self._params.evaluations() if n <= done]
        sets = stored_sets(spec.problems) if due else {}
        conditions = {n: evaluation_conditions(spec, sets, n) for n in due}
        return [n for n in due if not stored_evaluation(self._journal.evaluation(n), conditions[n])]

    def _best(self, at_most: int) -> int | None:
        """The earliest of the most accurate, among those that are scored as the last will be."""
        spec, name = self._run.spec, str(self._params.best_by)
        conditions = evaluation_conditions(spec, stored_sets(spec.problems))
        scores = {
            n: evaluation.sets[name].accuracy.value
            for n in self._params.evaluations()
            if n <= at_most
            and (evaluation := stored_evaluation(self._journal.evaluation(n), conditions))
        }
        return max(scores, key=scores.__getitem__, default=None)

    def _keep_best(self, iteration: int) -> None:
        folder = self._journal.best(iteration)
        if checkpoint_fault(folder):
            self._run.policy.keep(iteration, folder, with_optimizer=False)
        starts = self._journal.resumable()
        for earlier, later in pairwise(numbered(folder.parent, iteration)):
            if not any(int(earlier.name) <= n < int(later.name) for n in starts):
                remove(earlier)  # it is the best at no iteration where a branch starts for free


def replay_cost(journal: Journal, iterations: Iterable[int]) -> str:
    summaries = [read_json(journal.files(n).summary) for n in iterations]
    tokens = sum(summary.get("tokens_computed", 0) for summary in summaries)
    return (
        f"{len(summaries)} {'update' if len(summaries) == 1 else 'updates'} ({tokens:,.0f} tokens)"
    )
