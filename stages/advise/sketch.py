"""Each response's gradient, folded into a short vector that keeps inner products."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.advantage.bias import Floats
from rlvr.stages.policy.logprobs import Response, pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy

WIDTH = 65521
"""A prime, so that the large entries in one column of a weight spread over all the buckets."""


class CountSketch:
    """Cuts tensors into pieces, gives each entry a random sign, and adds the pieces up.

    The pieces read their signs from one tape, each at a shift of its own. So two entries in one
    bucket have independent signs, which makes inner products unbiased, with no sign stored per
    entry and one multiply-add for each.
    """

    def __init__(self, tensors: Sequence[Tensor], seed: int, width: int = WIDTH) -> None:
        self.width, random = width, np.random.default_rng(seed)
        starts = [range(0, tensor.numel(), width) for tensor in tensors]
        pieces = sum(map(len, starts))
        # A tape much longer than the count of pieces seldom repeats a distance between two shifts.
        length = 64 * pieces + width
        shifts = iter(random.choice(length, pieces, replace=False).tolist())
        tape = tensors[0].new_tensor(random.choice([-1.0, 1.0], length + width))
        self._places: list[list[tuple[slice, Tensor]]] = [[] for _ in tensors]
        for tensor, own_starts, places in zip(tensors, starts, self._places, strict=True):
            for start in own_starts:
                size = min(width, tensor.numel() - start)
                first = int(random.integers(width - size + 1))
                buckets = slice(first, first + size)
                places.append((buckets, tape[next(shifts) :][buckets]))

    def add(self, sketch: Tensor, index: int, values: Tensor) -> None:
        """Fold `values`, shaped as tensor number `index`, into `sketch`."""
        pieces = values.flatten().split(self.width)
        for piece, (buckets, signs) in zip(pieces, self._places[index], strict=True):
            sketch[buckets].addcmul_(piece, signs)


class ScoreSketcher:
    """Response -> a sketch of the gradient of its summed log-prob."""

    def __init__(self, policy: Policy, temperature: float, budget: int, seed: int) -> None:
        self._policy, self._temperature, self._budget = policy, temperature, budget
        self._weights = [weight for weight in policy.model.parameters() if weight.requires_grad]
        self._folder = CountSketch(self._weights, seed)

    def __call__(self, response: Response) -> Floats:
        sketch = torch.zeros(self._folder.width, device=self._policy.device)

        def fold(index: int, weight: Tensor) -> None:
            assert weight.grad is not None
            self._folder.add(sketch, index, weight.grad)
            weight.grad = None  # so the whole gradient never exists at once

        (pack,) = pack_responses(self._policy, [response], self._budget)
        with ExitStack() as hooks:
            for index, weight in enumerate(self._weights):
                hooks.enter_context(weight.register_post_accumulate_grad_hook(partial(fold, index)))
            response_logprobs(self._policy, pack, [response], self._temperature).sum().backward()
        return np.asarray(sketch.cpu(), dtype=np.float64)
