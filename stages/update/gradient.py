"""One mini-batch's gradient, accumulated over micro-batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.policy.logprobs import pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Pack
from rlvr.stages.update.batch import Sample, split_by_tokens
from rlvr.stages.update.loss import LossInputs, Objective, policy_loss
from rlvr.stages.update.process_group import ONE_PROCESS, ProcessGroup

if TYPE_CHECKING:
    from rlvr.stages.params.settings import Params

_ZERO = np.zeros(1, np.int32)
FILLER = [Sample(0, _ZERO, _ZERO, np.zeros(1, np.float32), np.ones(1, bool), 0.0)]


class Minibatch:
    """This worker's share of one optimizer step, packed once for every pass over it."""

    def __init__(
        self,
        policy: Policy,
        samples: Sequence[Sample],
        params: Params,
        budget: int,
        mismatch_weights: bool = False,
        group: ProcessGroup = ONE_PROCESS,
    ) -> None:
        self._policy, self._temperature = policy, params.rollout.temperature
        self.objective = Objective(
            method=params.method,
            max_tokens=params.rollout.max_tokens,
            responses=len(samples),
            tokens=sum(sample.length for sample in samples),
            kl=params.update.kl,
            mismatch_cap=params.update.mismatch_cap if mismatch_weights else None,
        )
        # Without KL a zero advantage means a zero gradient. The counts above still include it.
        useful = [sample for sample in samples if sample.advantage or params.update.kl]
        self.samples = split_by_tokens(useful, group.size)[group.rank]
        self.packs = pack_responses(policy, self.samples, budget)
        self.passes = int(max(each["packs"] for each in group.exchange({"packs": len(self.packs)})))
        """How many micro-batches every worker runs."""
        self.sums: dict[str, float] = defaultdict(float)
        """This worker's totals over all passes so far, for the iteration's metrics."""
        self._old: dict[int, Tensor] = {}
        self._reference: dict[int, Tensor] = {}

    @torch.no_grad()
    def record_old_policy(self) -> None:
        """Needed unless the first backward pass happens before the weights move."""
        for index, pack in enumerate(self.packs):
            self._record_old(index, self._logprobs(self._policy, pack))
        self._keep_pace(self._policy)

    @torch.no_grad()
    def record_reference(self, reference: Policy) -> None:
        for index, pack in enumerate(self.packs):
            self._reference[index] = self._logprobs(reference, pack)
        self._keep_pace(reference)

    def backward(self) -> None:
        """Add the loss's gradient to the policy's `.grad`."""
        for index, pack in enumerate(self.packs):
            logprobs = self._logprobs(self._policy, pack)
            if index not in self._old:
                self._record_old(index, logprobs.detach())
            inputs = LossInputs(
                logprobs=logprobs,
                old_logprobs=self._old[index],
                sampler_logprobs=self._padded(pack, "sampler_logprobs"),
                loss_mask=self._padded(pack, "loss_mask"),
                advantages=logprobs.new_tensor([[self.samples[m].advantage] for m in pack.members]),
                ref_logprobs=self._reference.get(index),
            )
            loss, sums = policy_loss(inputs, self.objective)
            loss.backward()
            for name, value in (sums | {"loss": loss.detach()}).items():
                self.sums[name] += value.item()
        self._keep_pace(self._policy)

    def _keep_pace(self, policy: Policy) -> None:
        """Every pass needs every worker, so one with fewer micro-batches runs empty ones."""
        for _ in range(self.passes - len(self.packs)):
            logprobs = response_logprobs(policy, pack_responses(policy, FILLER, 1)[0], FILLER, 1.0)
            if logprobs.requires_grad:
                (0 * logprobs.sum()).backward()

    def _logprobs(self, policy: Policy, pack: Pack) -> Tensor:
        self.sums["computed"] += pack.computed
        return response_logprobs(policy, pack, self.samples, self._temperature)

    def _record_old(self, index: int, logprobs: Tensor) -> None:
        pack, self._old[index] = self.packs[index], logprobs
        loss_mask = self._padded(pack, "loss_mask")
        gap = logprobs - self._padded(pack, "sampler_logprobs")
        self.sums["mismatch"] += torch.where(loss_mask, gap, 0).abs().sum().item()
        self.sums["compared"] += loss_mask.sum().item()

    def _padded(self, pack: Pack, field: str) -> Tensor:
        """[members, longest response] of one of the samples' arrays."""
        rows = [getattr(self.samples[member], field) for member in pack.members]
        padded = np.zeros((len(rows), max(map(len, rows))), rows[0].dtype)
        for place, row in zip(padded, rows, strict=True):
            place[: len(row)] = row
        return torch.from_numpy(padded).to(self._policy.device)
