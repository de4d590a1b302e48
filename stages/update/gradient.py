"""One mini-batch's gradient, accumulated over micro-batches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlvr.stages.policy.logprobs import logprobs_and_entropy, pack_responses, response_logprobs
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.packing import Pack
from rlvr.stages.update.batch import Sample, split_by_tokens
from rlvr.stages.update.in_place import adding_in_place
from rlvr.stages.update.loss import Loss, LossInputs, Metrics, Objective, policy_loss
from rlvr.stages.update.preset_loss import preset_loss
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
        loss: Loss | None = None,
    ) -> None:
        """`loss` takes the place of the preset's."""
        self._policy, self._temperature, update = policy, params.rollout.temperature, params.update
        self._is_alone = group is ONE_PROCESS
        self._group_tokens: Counter[int] = Counter()
        for sample in samples:
            self._group_tokens[sample.group] += sample.length
        self.objective = Objective(
            loss=loss or preset_loss(params.method, update.soft_temperatures),
            normaliser=params.method.normaliser,
            max_tokens=params.rollout.max_tokens,
            responses=len(samples),
            tokens=self._group_tokens.total(),
            prompts=len(self._group_tokens),
            kl=update.kl,
            entropy_bonus=update.entropy_bonus,
            mismatch_cap=update.mismatch_cap if mismatch_weights else None,
        )
        # The counts above include the samples that are skipped for having no gradient.
        useful = [s for s in samples if s.advantage or not self.objective.skips_zero_advantages]
        self.samples = split_by_tokens(useful, group.size)[group.rank]
        self.packs = pack_responses(policy, self.samples, budget)
        self.passes = int(max(each["packs"] for each in group.exchange({"packs": len(self.packs)})))
        """How many micro-batches every worker runs."""
        self.sums: dict[str, float] = defaultdict(float)
        """This worker's totals over all passes so far, for the iteration's metrics."""
        self.counts: dict[str, float] = defaultdict(float)
        """For the loss's metrics, how many values are in those totals."""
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
        with adding_in_place(self._policy) if self._is_alone else nullcontext():
            for index in range(len(self.packs)):
                self._backward(index)
        self._keep_pace(self._policy)

    def _backward(self, index: int) -> None:
        inputs, members = self._inputs(index), [self.samples[m] for m in self.packs[index].members]
        sizes = self._policy.tensor([[self._group_tokens[each.group]] for each in members])
        loss, metrics = policy_loss(inputs, self.objective, sizes)
        loss.backward()
        self.sums["loss"] += loss.item()
        self._add_up(metrics, inputs.loss_mask)

    def _inputs(self, index: int) -> LossInputs:
        pack, entropy = self.packs[index], None
        if self.objective.needs_entropy:
            self.sums["computed"] += pack.computed
            logprobs, entropy = logprobs_and_entropy(
                self._policy, pack, self.samples, self._temperature
            )
        else:
            logprobs = self._logprobs(self._policy, pack)
        if index not in self._old:
            self._record_old(index, logprobs.detach())
        return LossInputs(
            logprobs=logprobs,
            old_logprobs=self._old[index],
            sampler_logprobs=self._padded(pack, "sampler_logprobs"),
            loss_mask=self._padded(pack, "loss_mask"),
            advantages=logprobs.new_tensor([[self.samples[m].advantage] for m in pack.members]),
            ref_logprobs=self._reference.get(index),
            entropy=entropy,
        )

    def _add_up(self, metrics: Metrics, loss_mask: Tensor) -> None:
        """A metric has a value for each sample or each token. A number counts for each token."""
        for name, value in metrics.items():
            by_token = value.shape in ((), loss_mask.shape)
            counted = loss_mask if by_token else torch.ones_like(value, dtype=torch.bool)
            self.sums[name] += torch.where(counted, value.detach(), 0).sum().item()
            self.counts[name] += counted.sum().item()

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
