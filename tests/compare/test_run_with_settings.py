"""`rlvr run --set`, which is also what Prefect's form runs, on real DVC."""

import pytest

from rlvr.flows.run.spec import PLANNED_INPUTS, Spec
from rlvr.stages.errors import UserError
from support.workspaces import command, configure

RUN = ["rlvr", "run", "--set=update.kl=0.1", "--set=data.chat_options={day: 2025-01-01}"]


@pytest.mark.slow
def test_it_reads_untracked_data_is_listed_after_a_commit_and_outlasts_dvc_gc(
    forked_stages, new_workspace
):
    workspace = new_workspace({"train.iterations": 1})
    rows = (workspace / "problems.jsonl").read_text().splitlines(keepends=True)

    def commit(*files):
        command(workspace, "git", "add", *files)
        command(workspace, "git", "-c", "user.name=a", "-c", "user.email=a@a", "commit", "-m", "a")

    (workspace / "part-1.jsonl").write_text("".join(rows[:12]))
    (workspace / "part-2.jsonl").write_text("".join(rows[12:]))
    configure(workspace, {"data.train": "part-*.jsonl"})
    commit("part-1.jsonl", "params.yaml", "model", "quick.py")
    first, second = (command(workspace, *RUN, "train").stdout for _ in range(2))
    assert "train: 20 problems" in first and "grad_norm" in first and "grad_norm" not in second
    assert "trained, holdout" in command(workspace, *RUN).stdout
    assert "nothing has changed" in command(workspace, *RUN).stdout

    commit("part-2.jsonl")
    assert "kl-0-1" in command(workspace, "rlvr", "experiments").stdout
    command(workspace, "dvc", "gc", "--all-commits", "--force")
    again = command(workspace, *RUN).stdout
    assert "trained, holdout" in again and "afresh" not in again


def test_an_experiment_stops_at_once_if_its_inputs_are_not_those_planned(
    new_workspace, monkeypatch
):
    workspace = new_workspace()
    monkeypatch.setenv(PLANNED_INPUTS, "others")
    with pytest.raises(UserError, match="has changed since this command began"):
        Spec(workspace)
