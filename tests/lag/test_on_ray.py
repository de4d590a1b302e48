"""Samplers beside learners on a real local Ray, under real Prefect flows."""

import os
import re
from contextlib import closing, contextmanager
from unittest.mock import patch

import psutil
import pytest

from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.mlflow_runs import connect
from rlvr.stages.errors import CompileError, UserError
from rlvr.stages.rollout.engine import Request
from rlvr.stages.verify.verifier import Verifier
from rlvr.stages.worker.cluster import Cluster
from rlvr.stages.worker.network import ONE_HOST
from rlvr.stages.worker.ray_session import ray_session
from rlvr.stages.worker.start import start_worker
from support import flows
from support.batches import learn, sample_of, token_lists
from support.episodes import save_chat_model, talk_with
from support.lag import LAGGED, assert_sampled_two_back, results_anywhere
from support.processes import survivors, until
from support.reference import settings
from support.steering import give
from support.workspaces import train_here

pytestmark = pytest.mark.slow
RUN = LAGGED | {"rollout.selection": "posterior", "evaluate.every": 2, "train.keep_checkpoints": 1}
SPLIT = RUN | {"cluster.samplers": 1}


@pytest.fixture(scope="module", autouse=True)
def _ray(prefect):
    with patch.dict(os.environ, ONE_HOST), ray_session(settings({"cluster.workers": 4})):
        yield


@pytest.fixture(scope="module")
def one_device(new_workspace):
    return train_here(new_workspace(RUN))


def process_of(actors):
    return psutil.Process(int(re.search(r"pid (\d+)", actors._places[0])[1]))


@contextmanager
def disturbed(workspace, slow, dies=None):
    """The `slow` side starts each iteration's work only when the other has finished its own.

    `dies` is a side, and the iteration in whose update it is killed. Yields the actors' processes.
    """
    journal, sample, update, seen = Spec(workspace).journal, Cluster.sample, Cluster.update, set()

    def meet(cluster, side, training):
        seen.update(map(process_of, (cluster._samplers, cluster._learners)))
        if dies == (side, training):
            process_of(getattr(cluster, f"_{side}s")).kill()

    def sampling(cluster, requests, *rest):
        training = cluster._sampling_version + 1
        is_ahead = len(rest) == 3 and journal.files(1).table("advantages").exists()
        if is_ahead:  # and so neither the first iteration nor an evaluation
            if slow == "sampler":
                until(journal.files(training).summary.exists)
            meet(cluster, "sampler", training)
        return sample(cluster, requests, *rest)

    def updating(cluster, batch):
        training = cluster.version + 1
        meet(cluster, "learner", training)
        if slow == "learner" and training < 5:
            until(journal.files(training + 1).table("advantages").exists)
        return update(cluster, batch)

    with patch.object(Cluster, "sample", sampling), patch.object(Cluster, "update", updating):
        yield seen


@pytest.mark.parametrize("slow", ["sampler", "learner"])
def test_whichever_side_is_slow_the_result_is_that_of_one_device(
    slow, one_device, new_workspace, capsys
):
    workspace = new_workspace(SPLIT)
    flows.prepare(workspace)
    with disturbed(workspace, slow):
        flows.train(workspace)
    assert results_anywhere(workspace) == results_anywhere(one_device)
    assert_sampled_two_back(workspace, 5)

    (said,) = re.findall(r"With cluster\.samplers: 1 .*", capsys.readouterr().out)
    give(workspace, "report", "--unfinished")
    assert said in (workspace / ".rlvr/report.html").read_text()
    client, experiment = connect(workspace / ".rlvr")
    (run,) = client.search_runs([experiment])
    for side in ("samplers", "learners"):
        history = client.get_metric_history(run.info.run_id, f"seconds/{side}_waited")
        assert len(history) == 5 and all(point.value >= 0 for point in history)


def test_a_run_outlives_the_death_of_either_side(one_device, new_workspace):
    workspace = new_workspace(SPLIT)
    flows.prepare(workspace)
    with disturbed(workspace, "sampler", dies=("sampler", 4)) as actors:
        with pytest.raises(UserError, match=r"Sampler 1 of 1 \(pid \d+ on 127.0.0.1\) died"):
            flows.train(workspace)
        assert survivors(actors) == []
    # Policy 3 has yet to sample iteration 5, so the checkpoint that it comes from has stayed.
    assert Spec(workspace).journal.checkpoints() == [4, 2]
    with disturbed(workspace, None, dies=("learner", 5)) as actors:
        with pytest.raises(UserError, match=r"Worker 1 of 1 \(pid \d+ on 127.0.0.1\) died"):
            flows.train(workspace)
        assert survivors(actors) == []
    flows.train(workspace)
    assert results_anywhere(workspace) == results_anywhere(one_device)


def test_a_compiled_update_that_fails_is_made_again_once_the_samplers_are_done(
    one_device, new_workspace
):
    workspace, update, failures = new_workspace(SPLIT), Cluster.update, [CompileError("It broke.")]

    def failing_once(cluster, batch):
        if cluster.version == 2 and failures:
            raise failures.pop()
        return update(cluster, batch)

    with patch.object(Cluster, "update", failing_once):
        train_here(workspace)
    assert not failures and results_anywhere(workspace) == results_anywhere(one_device)


def test_an_interrupt_in_verification_ends_an_update_that_is_under_way(new_workspace):
    workspace, update, actors = new_workspace(SPLIT), Cluster.update, []

    def never_answering(cluster, batch):
        (learner := process_of(cluster._learners)).suspend()
        actors.extend([learner, process_of(cluster._samplers)])
        return update(cluster, batch)

    def interrupted(verifier, attempts, grade=Verifier.grade):
        if attempts[0].column("iteration") == 2:
            until(lambda: actors)
            raise KeyboardInterrupt
        return grade(verifier, attempts)

    with (
        patch.object(Cluster, "update", never_answering),
        patch.object(Verifier, "grade", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        train_here(workspace)
    assert survivors(actors) == [] and Spec(workspace).files(2).draws("rollouts")


@pytest.mark.parametrize("rank", [0, 4])
def test_shards_of_two_learners_reach_those_of_two_samplers(tmp_path, rank):
    base = save_chat_model(tmp_path / "model", "qwen3", intermediate_size=47)
    common = {"rollout.engine": "torch", "update.learning_rate": 1e-2, "model.lora.rank": rank}
    split = {"cluster.workers": 2, "cluster.samplers": 2}
    requests = [Request([2, 6, 3, 7], seed) for seed in range(6)]
    with closing(start_worker(settings(common | split), base, training=True)) as cluster:
        old = cluster.sample(requests, 6, 1.0)
        samples = [
            sample_of(0, [2, 6, 3, 7], each.token_ids, each.logprobs, n % 3 - 1.0)
            for n, each in enumerate(old)
        ]
        cluster.check_engine(samples, 2)
        learn(cluster, samples)
        episodes, heard, first = talk_with(cluster, tmp_path), {}, process_of(cluster._samplers)
        first.suspend()  # until the second has told of a sample
        new = cluster.sample(requests, 20, 1.0, lambda ended: (heard.update(ended), first.resume()))
        cluster.save_policy(tmp_path / "policy")
        with pytest.raises(UserError, match="disagree"):
            cluster.check_engine(samples, 3)
    assert heard and all(
        token_lists([each]) == token_lists([new[place]]) for place, each in heard.items()
    )
    with closing(start_worker(settings({"rollout.engine": "torch"}), tmp_path / "policy")) as alone:
        assert token_lists(alone.sample(requests, 20, 1.0)) == token_lists(new)
        assert token_lists(talk_with(alone, tmp_path)) == token_lists(episodes)
