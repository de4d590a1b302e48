"""From scored rollouts to words, a page and MLflow."""

import json
import socket

import numpy as np
import pytest

from rlvr.stages.advise import stage
from rlvr.stages.advise.page import advice_page
from rlvr.stages.advise.wording import sentences
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.errors import UserError
from rlvr.stages.params.settings import Params
from support.batches import rollout_of
from support.workspaces import command, configure, contents

CHANCES = np.array([0.5, 0.3, 0.2])
PAYS = [(1, 0, 0), (1, 1, 0), (1, 0, 1)]


def scored(groups):
    """From lists of (arm, reward), where a reward of None is masked."""
    rollouts, rewards = [], []
    for group, members in enumerate(groups):
        for sample, (arm, paid) in enumerate(members):
            key, value = (0, group, sample), float(paid or 0)
            rollouts.append(rollout_of(*key, "id", [0] * 20, [int(arm)], [0.0], "", True))
            rewards.append(Reward(*key, bool(paid), value, value, "", None, masked=paid is None))
    return stage.usable_groups(rollouts, rewards)


def bandit(prompts, size):
    random = np.random.default_rng(0)
    arms = random.choice(3, (prompts, size), p=CHANCES)
    return scored([(arm, PAYS[i % 3][arm]) for arm in row] for i, row in enumerate(arms))


def score(rollout):
    return np.eye(3)[rollout.token_ids[0]] - CHANCES


def test_enough_prompts_give_the_known_size_and_the_bias():
    advice = stage.advise(bandit(600, 16), score, group_size=4)
    text = "\n".join(sentences(advice, Params()))
    assert "per sample: 4 (95% interval 3." in text
    assert "prompts of 20 tokens and responses of 1: 10 (95% interval" in text
    assert "mixed groups of 4, on easy prompts" in text
    assert "a guide with std scaling, HA-DW" in text
    assert max(abs(point.measured - point.theory) for point in advice.bias) < 0.05
    page = advice_page(advice, Params(model={"name": "<b>model"}))
    assert page.count("<svg") == 3
    assert "&lt;b&gt;model" in page


def test_the_advice_carries_no_caveat_for_plain_rloo():
    params = Params(algorithm="rloo", advantage={"hadw": {"enabled": False}})
    assert sentences(stage.advise(bandit(9, 4), score, 8), params)[-1] == "rollout.group_size is 8."


def test_too_few_prompts_give_no_size_but_a_number_of_prompts():
    advice = stage.advise(bandit(6, 4), score, group_size=8)
    line = next(line for line in sentences(advice, Params()) if "per sample" in line)
    assert "the data cannot tell" in line
    assert f"--prompts {advice.per_sample.prompts_needed} " in line


def test_only_the_distinct_responses_of_mixed_groups_cost_a_gradient():
    uniform, mixed = [(0, 0), (1, 0), (2, 0), (0, 0)], [(0, 1), (0, 1), (1, 0), (0, 1)]
    asked = []
    advice = stage.advise(
        scored([uniform, mixed, uniform]), lambda each: asked.append(each) or score(each), 8
    )
    assert sorted((each.group, each.token_ids) for each in asked) == [(1, [0]), (1, [1])]
    assert (advice.estimate.groups, advice.estimate.mixed) == (3, 1)
    assert advice.per_sample.best is None


@pytest.mark.parametrize(("paid", "remedy"), [(0, "an easier data.train"), (1, "a harder")])
def test_no_signal_is_said_plainly(paid, remedy):
    advice = stage.advise(scored([[(0, paid)] * 4] * 3), score, 8)
    (line,) = sentences(advice, Params())
    assert "0 of 3 groups have signal" in line
    assert remedy in line
    assert "<svg" not in advice_page(advice, Params())


def test_masked_samples_are_left_out_and_too_many_are_refused():
    whole, thin = [(0, 1), (1, 0), (2, None), (1, 0), (0, 1)], [(0, 1), (1, 0), (2, None), (1, 0)]
    assert [len(group) for group in scored([whole, thin, whole, whole])] == [4, 4, 4]
    with pytest.raises(UserError, match="Too many samples are masked"):
        scored([whole, thin, whole])


@pytest.fixture(scope="module")
def workspace(plain_flows, new_workspace):
    from support.flows import prepare

    folder = new_workspace()
    prepare(folder)
    return folder


@pytest.mark.slow
def test_the_command_writes_its_page_and_logs_to_mlflow(workspace, forked_stages):
    from rlvr.flows.tracking.mlflow_runs import connect

    output = command(workspace, forked_stages, "rlvr advise --prompts 30 --group-size 8").stdout
    assert "best group size per sample" in output
    assert "warning" not in output
    found = json.loads((workspace / "artifacts/advice/advice.json").read_text())
    assert found["groups"] == 30  # more than there are problems
    assert found["c3"] > 0
    assert (workspace / "artifacts/advice/index.html").read_text().count("<svg") == 3
    client, experiment = connect(workspace / ".rlvr")
    run = client.search_runs([experiment], "params.prompts = '30'")[0]
    assert (run.info.run_name, run.info.status) == ("advise", "FINISHED")
    assert run.data.metrics["advice/c3"] == found["c3"]
    assert "index.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.slow
def test_the_seed_decides_the_advice_and_an_mlflow_outage_only_warns(
    workspace, monkeypatch, capsys
):
    from support.flows import advise

    files = []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        for seed in 1, 0, 0:
            configure(workspace, {"seed": seed})
            advise(workspace, 6, 8)
            files.append(contents(workspace / "artifacts/advice"))
    assert files[0] != files[1] == files[2]
    assert "warning: MLflow did not record" in capsys.readouterr().out


@pytest.mark.slow
def test_with_lora_the_same_samples_give_the_adapters_noise(workspace):
    from support.flows import advise

    found = []
    for rank in 2, 0:
        configure(workspace, {"model.lora.rank": rank})
        advise(workspace, 6, 8)
        found.append(json.loads((workspace / "artifacts/advice/advice.json").read_text()))
    adapters, whole = found
    assert adapters["bias"] == whole["bias"]
    assert 0 < adapters["c3"] != pytest.approx(whole["c3"], rel=0.1)


@pytest.mark.slow
def test_unprepared_problems_name_the_command_to_run(plain_flows, new_workspace):
    from support.flows import advise

    with pytest.raises(UserError, match="dvc repro prepare"):
        advise(new_workspace(), 4, 4)
