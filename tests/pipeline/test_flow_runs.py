"""What a real Prefect server records of training."""

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter

from support.workspaces import train_here


@pytest.mark.slow
def test_every_iteration_runs_the_four_flows_under_train(prefect, new_workspace):
    trained = train_here(new_workspace({"train.iterations": 2}))
    stages = ("rollout", "verify", "advantage", "update")
    names = [f"{stage} {iteration}" for stage in stages for iteration in (1, 2)]
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": names}))
    ours = [run for run in runs if run.parameters["workspace"] == str(trained)]
    assert sorted(run.name for run in ours) == sorted(names)
    assert all(run.state.is_completed() and run.parent_task_run_id for run in ours)
