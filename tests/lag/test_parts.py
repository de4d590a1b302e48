"""Parcels of weights, and the advice that follows from the waits."""

import pytest
import torch

from rlvr.stages.artifacts.waits import Waits, read_waits
from rlvr.stages.update.process_group import ONE_PROCESS, ProcessGroup
from rlvr.stages.worker import parcels


class Rows(torch.Tensor):
    """As a weight of which this worker holds only `own`."""

    def to_local(self):
        return self.own

    def detach(self):
        return self


@pytest.mark.parametrize("workers", [1, 3])
def test_parcels_are_bounded_and_fill_every_workers_rows(monkeypatch, workers):
    monkeypatch.setattr(parcels, "PARCEL_BYTES", 64)
    sent = {"large": torch.randn(11, 5), "small": torch.randn(2), "other": torch.randn(7)}
    packed = [parcels.pack(sent, n, ONE_PROCESS) for n in range(len(parcels.contents(sent)))]
    assert all(sum(piece.rows.nbytes for piece in parcel) <= 64 for parcel in packed)
    for rank in range(workers):
        group = ProcessGroup()
        group.rank, group.size = rank, workers
        held = {name: torch.zeros_like(weight).as_subclass(Rows) for name, weight in sent.items()}
        for name, weight in held.items():
            weight.own = torch.zeros_like(sent[name][group.rows_of(len(weight))])
        for parcel in packed:
            parcels.unpack(parcel, held, group)
        for name, weight in sent.items():
            assert torch.equal(held[name].own, weight[group.rows_of(len(weight))])


def test_a_weight_that_is_one_number_arrives():
    held = {"scale": torch.tensor(0.0)}
    parcels.unpack(parcels.pack({"scale": torch.tensor(2.0)}, 0, ONE_PROCESS), held, ONE_PROCESS)
    assert held["scale"] == 2


@pytest.mark.parametrize(
    ("workers", "waited", "advice"),
    [
        ((2, 2), (5, 60, 0), "Move devices from cluster.workers to cluster.samplers."),
        ((2, 2), (60, 5, 0), "Move devices from cluster.samplers to cluster.workers."),
        ((2, 1), (5, 60, 0), "Give any further device to cluster.samplers."),
        ((1, 2), (60, 5, 0), "Give any further device to cluster.workers."),
        ((2, 2), (10, 20, 5), "The two sides are in balance."),
        ((2, 2), (70, 90, 65), "Both wait for verification"),
    ],
)
def test_the_advice_favours_the_side_that_is_waited_for(tmp_path, workers, waited, advice):
    assert read_waits(tmp_path) is None
    Waits(*workers).plus(40, 0, 0, 0).plus(60, *waited).write(tmp_path)
    said = str(read_waits(tmp_path))
    assert (
        f"samplers waited {waited[0]}% of the time and the learners {waited[1]}%. {advice}" in said
    )
