"""An iteration's optimizer steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.errors import UserError
from rlvr.stages.params.schedule import learning_rate
from rlvr.stages.policy.devices import HOST
from rlvr.stages.policy.lora import adapters_off
from rlvr.stages.policy.model import Policy, full_tensor
from rlvr.stages.update.batch import Sample, split_by_group
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.loss import Loss
from rlvr.stages.update.mismatch import checked_mismatch
from rlvr.stages.update.optimizer_state import load_optimizer_state, save_optimizer_state
from rlvr.stages.update.process_group import ONE_PROCESS, ProcessGroup
from rlvr.stages.update.user_loss import seeded

if TYPE_CHECKING:
    from rlvr.stages.params.settings import Params


class Trainer:
    def __init__(
        self,
        policy: Policy,
        params: Params,
        budget: int,
        reference: Policy | None = None,
        group: ProcessGroup = ONE_PROCESS,
        parks_optimizer: bool = False,
    ) -> None:
        """KL needs the initial model as `reference`, unless the policy has adapters to turn off.

        With `parks_optimizer`, its state is in host memory except during a step.
        """
        self._policy, self._budget = policy, budget
        self._reference, self._group, self._parks = reference, group, parks_optimizer
        self._weights = {n: w for n, w in policy.model.named_parameters() if w.requires_grad}
        self._optimizer = torch.optim.AdamW(self._weights.values(), fused=True)
        self.use_settings(params)
        if params.compute.gradient_checkpointing:
            policy.recompute_layers()

    def use_settings(self, params: Params, loss: Loss | None = None) -> None:
        """From the next update on, with the user's loss if any. The optimizer's moments go on."""
        self._params, self._loss, update = params, loss, params.update
        self._optimizer.param_groups[0].update(betas=update.betas, weight_decay=update.weight_decay)

    def update(
        self,
        samples: Sequence[Sample],
        iteration: int,
        mismatch_weights: bool = False,
        lags: bool = False,
    ) -> dict[str, float]:
        """Take the iteration's steps, and return its metrics. `lags` is as in `TrainingBatch`."""
        update = self._params.update
        rate = learning_rate(update, iteration, self._params.train.iterations)
        self._optimizer.param_groups[0]["lr"] = rate
        parts = split_by_group(samples, update.minibatches)
        batches = [self._minibatch(part, mismatch_weights) for part in parts]
        active = [batch for batch in batches if batch.passes]
        if any(batch.objective.needs_reference for batch in active):
            self._record_reference(active)
        for batch in active[1:]:
            batch.record_old_policy()
        old_weights = None
        if not update.importance_sampling:
            old_weights = [weight.detach().clone() for weight in self._weights.values()]
        norms: list[float] = []
        for batch in active * update.epochs:
            seed = derive_seed(self._params.seed, "loss", iteration, len(norms), self._group.rank)
            with self._weights_swapped(old_weights), seeded(seed, self._policy.device):
                batch.backward()
            if not (norms or lags):
                self._check_mismatch(active)
            norms.append(self._step())
        return {"learning_rate": rate} | self._metrics(active, norms)

    def check_sampler(self, samples: Sequence[Sample]) -> dict[str, float]:
        """Compare sampler and trainer on probe samples, for an iteration that trains on none."""
        probe = self._minibatch(samples, mismatch_weights=False)
        probe.record_old_policy()
        return {"mismatch": self._check_mismatch([probe])}

    def save_optimizer_state(self, folder: Path) -> None:
        save_optimizer_state(self._optimizer, self._weights, self._group, folder)

    def load_optimizer_state(self, folder: Path) -> None:
        load_optimizer_state(self._optimizer, self._weights, self._group, folder)
        self.move_optimizer_state(self._policy.device)

    def move_optimizer_state(self, device: torch.device) -> None:
        """There, unless it is parked."""
        self._move_optimizer_state(HOST if self._parks else device)

    def _move_optimizer_state(self, device: torch.device) -> None:
        for state in self._optimizer.state.values():
            state.update({part: tensor.to(device) for part, tensor in state.items()})

    def _minibatch(self, samples: Sequence[Sample], mismatch_weights: bool) -> Minibatch:
        given = (self._params, self._budget, mismatch_weights, self._group, self._loss)
        return Minibatch(self._policy, samples, *given)

    def _record_reference(self, batches: Sequence[Minibatch]) -> None:
        with (
            nullcontext(self._reference) if self._reference else adapters_off(self._policy) as first
        ):
            for batch in batches:
                batch.record_reference(first)

    def _step(self) -> float:
        """Clip the gradient and apply it. Returns its norm before clipping."""
        limit = self._params.update.max_grad_norm
        norm = full_tensor(clip_grad_norm_(self._weights.values(), limit, foreach=True)).item()
        if not math.isfinite(norm):
            raise UserError(
                "The gradient is not finite, so it was not applied and nothing was saved from it. "
                "The run is kept up to the iteration before, whose policy `rlvr publish` gives. "
                "In a branch or a new run, lower update.learning_rate, or check the size of "
                "the rewards."
            )
        if norm > 0:  # momentum and decay would move the weights even with no gradient
            self._move_optimizer_state(self._policy.device)
            self._optimizer.step()
            self.move_optimizer_state(self._policy.device)
        self._optimizer.zero_grad()
        return norm

    @contextmanager
    def _weights_swapped(self, others: list[Tensor] | None) -> Iterator[None]:
        @torch.no_grad()
        def swap() -> None:
            for weight, other in zip(self._weights.values(), others or [], strict=False):
                held = weight.clone()  # in place, because FSDP2 keeps views of the weights
                weight.copy_(other)
                other.copy_(held)

        swap()
        try:
            yield
        finally:
            swap()

    def _check_mismatch(self, batches: Sequence[Minibatch]) -> float:
        sums = self._group.totals(batch.sums for batch in batches)
        return checked_mismatch(sums, self._policy.dtype, self._params.train.max_mismatch)

    def _metrics(self, batches: Sequence[Minibatch], norms: list[float]) -> dict[str, float]:
        sums = self._group.totals(batch.sums for batch in batches)
        metrics = {"steps": sum(norm > 0 for norm in norms), "tokens_computed": sums["computed"]}
        if not norms:
            return metrics | {"loss": 0.0, "grad_norm": 0.0, "clip_share": 0.0}
        counts = self._group.totals(batch.counts for batch in batches)
        counts.pop("clip_share", None)  # a share of all tokens: skipped ones are not clipped
        means = {name: sums[name] / count for name, count in sorted(counts.items()) if count}
        metrics |= {name: mean for name, mean in means.items() if math.isfinite(mean)}
        trained = self._params.update.epochs * sum(batch.objective.tokens for batch in batches)
        return metrics | {
            "loss": sums["loss"] / len(norms),
            "grad_norm": fmean(norms),
            "clip_share": sums["clip_share"] / trained,
            "mismatch": sums["mismatch"] / sums["compared"],
        }
