"""What the tests of a lag share."""

import torch
from transformers import AutoModelForCausalLM

from rlvr.stages.artifacts.batch import Batch
from support.kills import STATEFUL
from support.reference import plain_logprobs
from support.workspaces import contents

LAGGED = STATEFUL | {"rollout.lag": 1, "train.snapshot_every": 1, "train.iterations": 5}


def policy_after(workspace, version):
    folder = workspace / (f"artifacts/snapshots/{version:04}" if version else "model")
    return AutoModelForCausalLM.from_pretrained(folder)


def stored(workspace, iteration):
    return Batch(*sorted(workspace.glob(f"artifacts/rollouts/{iteration:04}*.parquet")))


@torch.no_grad()
def gap(workspace, iteration, version):
    """The most by which a stored log-prob differs from that version's plain forward pass."""
    rows = list(stored(workspace, iteration))
    expected = plain_logprobs(policy_after(workspace, version), rows)
    pairs = zip(rows, expected, strict=True)
    return max(abs(row.logprobs - own.numpy())[row.loss_mask].max() for row, own in pairs)


def assert_sampled_two_back(workspace, iterations, rounding=1e-4):
    for iteration in range(1, iterations + 1):
        version = max(0, iteration - 2)
        assert set(stored(workspace, iteration)["policy_version"]) == {version}
        assert gap(workspace, iteration, version) < rounding
        assert iteration == 1 or gap(workspace, iteration, iteration - 1) > 0.01


def results_anywhere(workspace):
    """All that is published but the record, which says where the run was trained."""
    files = contents(workspace / "artifacts")
    del files["checkpoint/run.json"]
    assert "policy/model.safetensors" in files
    return files
