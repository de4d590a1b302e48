"""The optimizer's state on disk: a file per worker, which any other number of workers can read.

File k of n holds `<weight>/step`, and the k-th run of rows of `<weight>/exp_avg` and
`<weight>/exp_avg_sq`. Laid end to end, the runs make the whole tensor.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlvr.stages.policy.model import local_shard
from rlvr.stages.update.process_group import ProcessGroup


def save_optimizer_state(
    optimizer: torch.optim.Optimizer,
    weights: Mapping[str, Tensor],
    group: ProcessGroup,
    folder: Path,
) -> None:
    tensors = {
        f"{name}/{part}": local_shard(tensor)
        for name, weight in weights.items()
        for part, tensor in optimizer.state.get(weight, {}).items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / f"{group.rank + 1:04}-of-{group.size:04}.safetensors")


def load_optimizer_state(
    optimizer: torch.optim.Optimizer,
    weights: Mapping[str, Tensor],
    group: ProcessGroup,
    folder: Path,
) -> None:
    with ExitStack() as opened:
        paths = sorted(folder.glob("*.safetensors"))
        files = [opened.enter_context(safe_open(path, "pt")) for path in paths]
        for key in files[0].keys():  # noqa: SIM118 (a file is no mapping)
            name, _, part = key.rpartition("/")
            weight = weights[name]
            if part == "step" or weight.ndim == 0:
                state = files[0].get_tensor(key).to(weight.device, copy=True)
            else:
                state = torch.empty_like(weight)
                first = group.rows_of(len(weight)).start
                _read_rows([file.get_slice(key) for file in files], first, local_shard(state))
            optimizer.state[weight][part] = state


def _read_rows(runs: Sequence[Any], first: int, target: Tensor) -> None:
    """Fill `target` with the rows from `first` on, reading no others."""
    offset = -first
    for run in runs:
        length = run.get_shape()[0]
        start, stop = max(offset, 0), min(offset + length, len(target))
        if start < stop:
            target[start:stop] = run[start - offset : stop - offset]
        offset += length
