"""Each flow as its command runs it, from a workspace's files alone, but in this process."""

from rlvr.flows.run.resources import Run
from rlvr.flows.run.resume import open_journal
from rlvr.flows.run.spec import Spec


def prepare(workspace):
    from rlvr.flows.prepare import prepare

    with Run(Spec(workspace)) as run:
        prepare(run.spec, run.verifier)


def rollout(workspace, iteration=None, draw=0):
    from rlvr.flows.rollout import rollout

    with Run(Spec(workspace)) as run:
        rollout(run.spec, run.policy, _files(run, iteration), draw)


def verify(workspace, iteration=None, draw=0):
    from rlvr.flows.verify import verify

    with Run(Spec(workspace)) as run:
        verifier = run.verifier_for(run.spec.params.at(iteration or 1))
        verify(run.spec, verifier, _files(run, iteration), draw)


def advantage(workspace, iteration=None):
    from rlvr.flows.advantage import advantage

    with Run(Spec(workspace)) as run:
        advantage(run.spec, _files(run, iteration))


def update(workspace, iteration):
    from rlvr.flows.update import update

    with Run(Spec(workspace)) as run:
        update(run.policy, _files(run, iteration))


def train(workspace, choice=None):
    from rlvr.flows.train import train

    with Run(Spec(workspace)) as run:
        train(run, choice)


def evaluate(workspace, policy="trained"):
    from rlvr.flows.evaluate import evaluate

    with Run(Spec(workspace)) as run:
        evaluate(run, policy)


def whole_run(workspace):
    prepare(workspace)
    evaluate(workspace, "base")
    train(workspace)
    evaluate(workspace)
    return workspace


def advise(workspace, prompts, group_size):
    from rlvr.flows.advise import advise

    with Run(Spec(workspace)) as run:
        advise(run.spec, run.verifier, prompts, group_size)


def _files(run, iteration):
    if iteration:
        open_journal(run.spec, run.journal)
    return run.spec.files(iteration)
