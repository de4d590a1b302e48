"""The worker that lives in this process."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch

from rlvr.stages.artifacts.checkpoints import OPTIMISER, POLICY
from rlvr.stages.params.settings import Params
from rlvr.stages.policy.architecture import read_config, reading_model
from rlvr.stages.policy.compiling import suits_compiling, try_compiling
from rlvr.stages.policy.devices import (
    HOST,
    MICRO_BATCH_TOKENS,
    capacity,
    choose_device,
    choose_dtype,
)
from rlvr.stages.policy.loading import load_policy
from rlvr.stages.policy.lora import ADAPTER, add_adapters, load_adapter
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.saving import save_policy
from rlvr.stages.policy.tokenizer import load_tokenizer, stop_tokens
from rlvr.stages.rollout.engine import Completion, Engine, Key, Report, Request, Turn, engine_for
from rlvr.stages.rollout.stage import check_context
from rlvr.stages.rollout.trial import check_trial, draw_trial
from rlvr.stages.update.batch import Sample, TrainingBatch
from rlvr.stages.update.gradient import Minibatch
from rlvr.stages.update.mismatch import checked_mismatch
from rlvr.stages.update.process_group import ONE_PROCESS, ProcessGroup
from rlvr.stages.update.trainer import Trainer
from rlvr.stages.update.user_loss import user_loss
from rlvr.stages.user_code import UserCode
from rlvr.stages.worker import advice, memory
from rlvr.stages.worker.faults import blaming_compiler, blaming_engine, out_of_memory

TRIAL_PROMPT = "1 + 1 = 2, and 2 + 1 ="
FEWEST_EPISODES, MOST_EPISODES = 64, 1024
"""At once, on one engine. With fewer, too few tools would run together."""


class Worker:
    """A `Sampler` and a `Learner`. Each part is built when first used: a stage pays for its own."""

    def __init__(
        self,
        params: Params,
        base: Path,
        checkpoint: Path | None = None,
        version: int = 0,
        *,
        training: bool = False,
        code: UserCode | None = None,
        group: ProcessGroup = ONE_PROCESS,
    ) -> None:
        """Start from the model in `base`, or from a checkpoint of a run that started there.

        With `training`, a model is refused at once if it could be sampled but not trained here.
        Training with `update.loss` needs `code`.
        """
        self._params, self._base, self._checkpoint, self.group = params, base, checkpoint, group
        device = choose_device(params.compute.device)
        dtype = choose_dtype(params.model.precision, device)
        self.engine_name: str = engine_for(params.rollout.engine, device.type)
        self.budget = params.compute.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
        named = dict.fromkeys(phase.update.loss for phase in params.phases().values())
        self._losses = {name: user_loss(name, code, device) for name in named if name and code}
        with reading_model(base):
            config, losses = read_config(base), self._losses.values()
            self._needs = memory.footprint(config, params, dtype, group.size, losses)
        self._room = capacity(device)
        vllm_on_gpu = self.engine_name == "vllm" and device.type == "cuda"
        memory.refuse_if_too_large(
            self._needs, self._room, params, training=training, vllm_on_gpu=vllm_on_gpu
        )
        split = memory.tensor_parallel(self._needs, self._room, params)
        self.tensor_parallel = split if self.engine_name == "vllm" else 1
        """So many neighbouring workers make one engine."""
        self._offload = params.compute.offload and self.engine_name == "vllm"
        with out_of_memory("Free the device's memory, or for a new run take a smaller model"):
            self.policy = self._load_policy(device, dtype)
        self.version = self._sampling_version = version
        self.context_length = self.policy.context_length
        self.tokenizer = load_tokenizer(base)
        self._lacks_adapters = bool(params.model.lora.rank) and not checkpoint
        self._engine: Engine | None = None
        self._trainer: Trainer | None = None
        self._reference: Policy | None = None
        self._update_advice = [each.caution for each in self._losses.values() if each.caution]

    def start_engine(self) -> str | None:
        """Now, and not at the first sample, with a trial. Returns a warning, if one is due."""
        with self._sampling() as engine:
            # Where a model can be packed, the torch engine's cache does not depend on it.
            if self.engine_name == "vllm" or not self.policy.can_pack(self._needs.longest):
                prompt, limit = self.tokenizer.encode(TRIAL_PROMPT), self._params.train.max_mismatch
                drawn = draw_trial(engine, prompt, self._needs.longest)
                self._ready_to_compute()
                check_trial(drawn, self.policy, limit)
        return advice.ROUNDED_ADAPTERS if getattr(engine, "rounds_adapters", False) else None

    def use_version(self, version: int) -> None:
        """The engine takes the learner's weights when it next samples."""
        self._sampling_version = version

    def sample(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        report: Report | None = None,
    ) -> list[Completion]:
        self._check_version()
        longest = max((len(request.prompt_ids) for request in requests), default=0)
        check_context(longest, max_tokens, self.context_length)
        with self._sampling() as engine:
            return engine.sample(requests, max_tokens, temperature, report)

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        self._check_version()
        with self._sampling() as engine:
            return engine.advance(turns, playing, temperature)

    def episodes_at_once(self, longest: int) -> int:
        fitting = self._sampling_tokens() // longest if self.engine_name == "torch" else math.inf
        return int(min(MOST_EPISODES, max(FEWEST_EPISODES, fitting)))

    def stop_tokens(self) -> frozenset[int]:
        return stop_tokens(self.policy, self.tokenizer)

    def decode(self, completion: Completion) -> str:
        return completion.text(self.tokenizer)

    def check_engine(self, samples: Sequence[Sample], iteration: int) -> None:
        self._ready_to_compute()
        params = self._params.at(iteration)
        with out_of_memory("Lower compute.micro_batch_tokens"), blaming_compiler(self.policy):
            probe = Minibatch(self.policy, samples, params, self.budget, group=self.group)
            probe.record_old_policy()
        sums = self.group.totals([probe.sums])
        checked_mismatch(sums, self.policy.dtype, params.train.max_mismatch)

    def update(self, batch: TrainingBatch) -> dict[str, float]:
        remedy = "Lower compute.micro_batch_tokens or set gradient_checkpointing"
        with out_of_memory(remedy), blaming_compiler(self.policy):
            trainer, now = self._ready_to_train(), self._params.at(self.version + 1)
            trainer.use_settings(now, self._losses[now.update.loss] if now.update.loss else None)
            given = (batch.samples(), self.version + 1, batch.mismatch_weights, batch.lags)
            metrics = trainer.update(*given)
            if "mismatch" not in metrics and not batch.lags:
                metrics |= trainer.check_sampler(batch.probe_samples())
        self.version += 1
        return metrics

    def save(self, folder: Path) -> None:
        trainer = self._ready_to_train()
        if self.policy.device.type == "cuda":
            torch.cuda.synchronize()  # under vLLM, the pool's thread has another stream
        with ThreadPoolExecutor() as pool:
            state = pool.submit(trainer.save_optimizer_state, folder / OPTIMISER)
            self.save_policy(folder / POLICY)
            state.result()

    def save_policy(self, folder: Path) -> None:
        save_policy(self.policy.model, self.tokenizer, self._base, folder, self.group.rank == 0)

    def checkpoint_bytes(self) -> int:
        return self._needs.checkpoint

    def machine(self) -> dict[str, str | int]:
        device = self.policy.device
        on_gpu = device.type == "cuda"
        kind = torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
        return {
            "device": f"{device.type} ({kind})",
            "precision": str(self.policy.dtype).removeprefix("torch."),
            "threads": torch.get_num_threads(),
            "engine": self.engine_name,
            "workers": self.group.size,
            "samplers": self._params.cluster.samplers,
        }

    def engine_advice(self) -> str | None:
        fell_back = self._params.rollout.engine == "auto" and self.engine_name == "torch"
        if fell_back and self.policy.device.type == "cuda":
            return advice.NO_VLLM
        return None

    def take_update_advice(self) -> str | None:
        given, self._update_advice = self._update_advice, []
        return " ".join(given) or None

    def close(self) -> None:
        if self._engine:
            if self._offload:
                self._move_state(HOST)  # vLLM wakes up to shut down
            self._engine.close()

    def trained_weights(self) -> dict[str, torch.Tensor]:
        """To be read or overwritten. Under LoRA, only the adapters."""
        self._ready_to_compute()
        self._adapt()
        return {
            n: weight for n, weight in self.policy.model.named_parameters() if weight.requires_grad
        }

    def _check_version(self) -> None:
        if self._sampling_version != self.version:  # the two share one copy of the weights
            raise RuntimeError(f"Version {self._sampling_version} is asked for, not {self.version}")

    def _load_policy(self, device: torch.device, dtype: torch.dtype) -> Policy:
        checkpoint, lora = self._checkpoint, self._params.model.lora
        if not (checkpoint and lora.rank):
            return load_policy(checkpoint / POLICY if checkpoint else self._base, device, dtype)
        # A checkpoint's merged weights are rounded, so LoRA goes on from the base and the adapter.
        policy = load_policy(self._base, device, dtype)
        add_adapters(policy, lora, self._params.seed)
        load_adapter(policy.model, checkpoint / POLICY / ADAPTER)
        return policy

    def _load_reference(self) -> Policy:
        reference = load_policy(self._base, self.policy.device, self.policy.dtype)
        reference.model.requires_grad_(False)
        return reference

    def _adapt(self) -> None:
        """Only before the first update, so that no sample of the base model depends on adapters."""
        if self._lacks_adapters:
            self._add_adapters()
            self._lacks_adapters = False

    def _add_adapters(self) -> None:
        add_adapters(self.policy, self._params.model.lora, self._params.seed)

    def _ready_to_compute(self) -> None:
        if self._engine:
            self._engine.release()
        if self._offload:
            self._move_state(self.policy.device)

    def _ready_to_train(self) -> Trainer:
        self._ready_to_compute()
        self._trainer = self._trainer or self._start_trainer()
        return self._trainer

    def _start_trainer(self) -> Trainer:
        params, policy = self._params, self.policy
        self._adapt()
        self._update_advice += advice.before_training(policy, params, self._needs, self._room)
        compiles = params.compute.torch_compile and suits_compiling(policy.device, policy.dtype)
        if compiles and (cause := try_compiling(policy)):
            self._stay_uncompiled(cause)
        if memory.needs_reference(params, self._losses.values()):
            self._reference = self._load_reference()
            if policy.compiled:
                self._reference.compile_layers()
        parks = memory.parks_optimizer(self._needs, self._room, params)
        trainer = Trainer(policy, params, self.budget, self._reference, self.group, parks)
        if self._checkpoint:
            trainer.load_optimizer_state(self._checkpoint / OPTIMISER)
        return trainer

    def _stay_uncompiled(self, cause: str) -> None:
        self._update_advice.append(advice.not_compiled(cause))

    def _move_state(self, device: torch.device) -> None:
        for policy in filter(None, (self.policy, self._reference)):
            policy.model.to(device)
        if self._trainer:
            self._trainer.move_optimizer_state(device)

    @contextmanager
    def _sampling(self) -> Iterator[Engine]:
        on_vllm = self.engine_name == "vllm"
        remedy = "vllm_memory or set compute.offload" if on_vllm else "sampling_tokens"
        with out_of_memory(f"Lower compute.{remedy}"), blaming_engine(self.engine_name):
            if self._offload:
                self._move_state(HOST)
            if not self._engine:
                self._engine = self._vllm_engine() if on_vllm else self._torch_engine(self.policy)
            yield self._engine

    def _torch_engine(self, policy: Policy) -> Engine:
        from rlvr.stages.rollout.torch_engine import TorchEngine

        tokens = self._sampling_tokens()
        return TorchEngine(policy, self.stop_tokens(), tokens, self.budget, self.tokenizer)

    def _sampling_tokens(self) -> int:
        return self._params.compute.sampling_tokens or memory.sampling_tokens(
            self._needs, self.policy.device, self._room, self._params.has_episodes
        )

    def _vllm_engine(self) -> Engine:
        from rlvr.stages.rollout.vllm_engine import VllmEngine
        from rlvr.stages.rollout.vllm_start import VllmSetup

        setup = VllmSetup(
            longest=self._needs.longest,
            memory=self._params.compute.vllm_memory,
            lora_rank=self._params.model.lora.rank,
            in_group=self.group is not ONE_PROCESS,
            tensor_parallel=self.tensor_parallel,
            plays=self._params.has_episodes,
        )
        return VllmEngine(self.policy, self.stop_tokens(), setup, self.tokenizer)
