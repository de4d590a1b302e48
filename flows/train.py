"""The training loop."""

from functools import partial
from itertools import count

from rlvr.flows.advantage import advantage
from rlvr.flows.evaluate import evaluate_if_due
from rlvr.flows.rollout import rollout
from rlvr.flows.run.experiment import experiment_of
from rlvr.flows.run.keeping import Keeper
from rlvr.flows.run.publish import publish
from rlvr.flows.run.resources import Run
from rlvr.flows.run.resume import Choice, resume
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.progress import Monitor, monitoring
from rlvr.flows.tracking.terminal import say
from rlvr.flows.update import update
from rlvr.flows.verify import verify
from rlvr.stages.advantage.stage import needs_another_draw
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.samples import read_rewards


@stage_flow
def train(run: Run, choice: Choice = None) -> None:
    """Train from wherever the journal ends, then publish.

    A flow whose file exists does not make it again. That rule adopts the pilot, and after a crash
    it replays the iterations stored since the last checkpoint. With a lag, the policy that an
    iteration trains also samples the next one.
    """
    spec, policy, last = run.spec, run.policy, run.spec.params.train.last
    say(spec.params.title)
    done, keeper = resume(run, choice), Keeper(run)
    keeper.announce(done)
    with monitoring(experiment_of(spec), done) as monitor:
        for iteration in range(1, done + 1):
            monitor.evaluated(iteration, evaluate_if_due(run, iteration))
            keeper.keep(iteration)
        ahead: IterationFiles | None = None
        for iteration in range(done + 1, last + 1):
            files = ahead or run.journal.files(iteration)
            if not ahead:
                collect(run, files, monitor)
            training = partial(learn, run, files, monitor)
            if iteration < last and spec.params.lags(iteration + 1):
                ahead = run.journal.files(iteration + 1)
                with policy.training_beside(iteration - 1, training):
                    collect(run, ahead, monitor)
            else:
                ahead = None
                training()
            monitor.record(iteration)
            monitor.evaluated(iteration, evaluate_if_due(run, iteration))
            keeper.keep(iteration)
        policy.await_checkpoint()
        publish(run.journal, spec.params, spec.artifacts, keeper.best())


def collect(run: Run, files: IterationFiles, monitor: Monitor) -> None:
    """All that an iteration's update needs: samples, their rewards and their advantages."""
    spec, params = run.spec, run.spec.params.at(files.iteration)
    verifier = run.verifier_for(params)
    for draw in count():
        with monitor.timing("rollout"):
            rollout(spec, run.policy, files, draw, verifier)
        with monitor.timing("verify"):
            verify(spec, verifier, files, draw)
        rewards = files.read("rewards", read_rewards, draws=draw + 1)
        if not needs_another_draw(rewards, draw + 1, params):
            break
    with monitor.timing("advantage"):
        advantage(spec, files)


def learn(run: Run, files: IterationFiles, monitor: Monitor) -> None:
    train, iteration = run.spec.params.train, files.iteration
    is_due = iteration % train.checkpoint_every == 0 or iteration == train.last
    with monitor.timing("update"):
        update(run.policy, files, checkpoint=is_due)
