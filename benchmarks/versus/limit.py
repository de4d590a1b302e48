"""The machine's limit: an iteration's arithmetic at the peak, plus its reading of the weights."""

import sys
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rlvr.stages.policy.architecture import read_config, skeleton
from rlvr.stages.policy.onednn import OneDnnLinear
from rlvr.stages.policy.packing import pack
from rlvr.stages.update.batch import Sample


class Sizes(NamedTuple):
    """Multiply-adds."""

    body: int
    """For a token."""
    head: int
    pair: int
    """For one token attending to another."""

    @classmethod
    def of(cls, folder: Path) -> "Sizes":
        config = read_config(folder)
        model = skeleton(config)
        linear = (each for each in model.base_model.modules() if isinstance(each, torch.nn.Linear))
        return cls(
            sum(layer.weight.numel() for layer in linear),
            model.get_output_embeddings().weight.numel(),
            2 * config.num_hidden_layers * config.hidden_size,
        )


def needed_work(sizes: Sizes, samples: Sequence[Sample]) -> tuple[float, float]:
    """Flops, and bytes read in decoding. The update is a forward pass and twice that backward."""
    trained = [sample for sample in samples if sample.advantage]
    steps = max(len(sample.token_ids) for sample in samples) - 1
    flops = _forward_flops(sizes, samples) + 3 * _forward_flops(sizes, trained)
    return flops, 4.0 * steps * (sizes.body + sizes.head)


def _forward_flops(sizes: Sizes, samples: Sequence[Sample]) -> float:
    """With each distinct prefix computed once, and the head only where a token is drawn."""
    inputs = [np.concatenate([each.prompt_ids, each.token_ids])[:-1] for each in samples]
    total = 0
    for tree in pack(inputs, sys.maxsize, 0.0):
        firsts = (len(samples[member].prompt_ids) - 1 for member in tree.members)
        drawn = {n for path, first in zip(tree.paths, firsts, strict=True) for n in path[first:]}
        pairs = int((tree.positions + 1).sum())
        total += tree.nodes * sizes.body + len(drawn) * sizes.head + pairs * sizes.pair
    return 2.0 * total


@torch.no_grad()
def peak_flops(size: int = 2048) -> float:
    """In fp32, by the faster of BLAS and oneDNN."""
    kinds = [torch.nn.Linear, OneDnnLinear][: 1 + torch.backends.mkldnn.is_available()]
    products = [partial(kind(size, size, bias=False), torch.randn(size, size)) for kind in kinds]
    return 2 * size**3 / min(min(timeit.repeat(each, number=1, repeat=10)) for each in products)


def bandwidth() -> float:
    """Bytes read a second, from far more than any cache holds."""
    numbers = torch.ones(2**28)
    return numbers.nbytes / min(timeit.repeat(numbers.sum, number=1, repeat=10))
