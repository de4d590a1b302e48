"""A checkpoint is sealed while the next iteration runs."""

import errno
import os
import threading

import pytest

from rlvr.flows.run.spec import Spec
from rlvr.stages.artifacts import checkpoints
from rlvr.stages.errors import UserError
from rlvr.stages.update.trainer import Trainer
from support.flows import train
from support.workspaces import contents, train_here

pytestmark = pytest.mark.usefixtures("plain_flows")
EVERY_TIME = {"train.iterations": 3, "train.checkpoint_every": 1, "train.keep_checkpoints": 1}


def test_a_slow_disk_holds_up_no_step_and_the_checkpoint_is_of_its_own_iteration(
    new_workspace, monkeypatch
):
    expected = Spec(train_here(new_workspace({"train.iterations": 1}))).journal.checkpoint(1)
    workspace = new_workspace({"train.iterations": 2, "train.checkpoint_every": 1})
    stepped, seen = threading.Event(), []
    real_update, real_checksums = Trainer.update, checkpoints._checksums

    def update(trainer, samples, iteration, *rest):
        metrics = real_update(trainer, samples, iteration, *rest)
        if iteration == 2:
            seen.append((metrics["steps"], Spec(workspace).journal.checkpoints()))
            stepped.set()
        return metrics

    def slow_checksums(folder):
        assert stepped.wait(120), "the next iteration waited for the disk"
        return real_checksums(folder)

    monkeypatch.setattr(Trainer, "update", update)
    monkeypatch.setattr(checkpoints, "_checksums", slow_checksums)
    journal = Spec(train_here(workspace)).journal
    assert seen == [(1, [])]
    assert contents(journal.checkpoint(1)) == contents(expected)


def test_a_disk_that_fills_up_while_sealing_stops_the_run_and_keeps_the_older_checkpoint(
    new_workspace, monkeypatch
):
    workspace, real_flush = new_workspace(EVERY_TIME), checkpoints.flush

    def flush(path):
        if ".0002.partial" in path.parts:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_flush(path)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"disk is full: .*0002"):
        patch.setattr(checkpoints, "flush", flush)
        train_here(workspace)
    journal = Spec(workspace).journal
    assert [each.name for each in journal.checkpoint(1).parent.iterdir()] == ["0001"]
    assert checkpoints.checkpoint_fault(journal.checkpoint(1)) is None
    train(workspace)
    assert journal.checkpoints() == [3]
