"""The training loop."""

from itertools import count
from pathlib import Path

from rlvr.flows.advantage import advantage
from rlvr.flows.evaluate import evaluate_if_due
from rlvr.flows.rollout import rollout
from rlvr.flows.run.context import opened
from rlvr.flows.run.publish import publish
from rlvr.flows.run.resume import SoftwareChange, resume
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.progress import monitoring
from rlvr.flows.update import update
from rlvr.flows.verify import verify
from rlvr.stages.advantage.stage import needs_another_draw
from rlvr.stages.artifacts.samples import read_rewards


@stage_flow
def train(workspace: Path, on_software_change: SoftwareChange = "ask") -> None:
    """Train from wherever the journal ends, then publish.

    A flow whose file exists does not make it again. That rule adopts the pilot, and after a crash
    it replays the iterations stored since the last checkpoint.
    """
    with opened(workspace) as run:
        last, every = run.params.train.iterations, run.params.train.checkpoint_every
        done = resume(run, on_software_change)
        with monitoring(run, done) as monitor:
            for iteration in range(1, done + 1):
                evaluate_if_due(run, iteration)
            for iteration in range(done + 1, last + 1):
                for draw in count():
                    with monitor.timing("rollout"):
                        rollout(workspace, iteration, draw)
                    with monitor.timing("verify"):
                        verify(workspace, iteration, draw)
                    rewards = run.files(iteration).read("rewards", read_rewards, draws=draw + 1)
                    if not needs_another_draw(rewards, draw + 1, run.params):
                        break
                with monitor.timing("advantage"):
                    advantage(workspace, iteration)
                with monitor.timing("update"):
                    update(workspace, iteration, iteration % every == 0 or iteration == last)
                monitor.record(iteration)
                evaluate_if_due(run, iteration)
            publish(run.journal, last, run.workspace.artifacts, run.params.train.publish_checkpoint)
