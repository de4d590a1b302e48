"""vLLM, kept loaded in this process and fed the trainer's weights from memory."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from rlvr.stages.errors import EngineError
from rlvr.stages.policy.architecture import text_model
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.nvidia import compiler_fault
from rlvr.stages.rollout.engine import Completion, Request
from rlvr.stages.rollout.hand_over import HandOver
from rlvr.stages.rollout.vllm_adapter import engine_settings
from rlvr.stages.rollout.vllm_start import VllmSetup, set_variables, sparing_the_trainer, start_vllm


class VllmEngine:
    def __init__(self, policy: Policy, stop_tokens: frozenset[int], setup: VllmSetup) -> None:
        """The engine sleeps, wakes and reloads once here, so that a fault shows before any work."""
        set_variables(setup)
        self._stop_tokens, self._on_gpu = sorted(stop_tokens), policy.device.type == "cuda"
        self._stale, self._asleep = True, False
        if self._on_gpu and (fault := compiler_fault()):
            raise EngineError(fault)
        model, rank = text_model(policy.model), setup.lora_rank
        with sparing_the_trainer(model):
            lora = engine_settings(model, policy, rank) if rank else {}
            self._llm = start_vllm(model, policy, setup, **lora)
        try:
            self._weights = HandOver(self._llm, model, policy.dtype, policy.device)
            self.release()
            self._wake(["weights"])
            self._weights.prove(rank if lora else 0)
            self._refresh()
        except BaseException:
            self._shut_down()
            raise
        self.rounds_adapters = bool(rank) and self._weights.merges and policy.dtype != torch.float32

    def sample(
        self, requests: Sequence[Request], max_tokens: int, temperature: float
    ) -> list[Completion]:
        from vllm import SamplingParams

        if self._stale:
            self._wake(["weights"])
            self._refresh()
        self._weights.check()
        # A request per sample: with n > 1 vLLM would count seeds upwards from the request's.
        settings = [
            SamplingParams(
                seed=request.seed,
                max_tokens=max_tokens,
                temperature=temperature,
                top_p=request.top_p,
                top_k=request.top_k or 0,
                stop_token_ids=self._stop_tokens,
                logprobs=0,  # the sampled token's alone
                flat_logprobs=True,
                detokenize=False,
            )
            for request in requests
        ]
        prompts = [{"prompt_token_ids": request.prompt_ids} for request in requests]
        adapter = self._weights.adapter.request
        results = self._llm.generate(prompts, settings, lora_request=adapter, use_tqdm=False)
        return [self._completion(result.outputs[0]) for result in results]

    def release(self) -> None:
        self._stale = True
        if self._on_gpu and not self._asleep:
            self._llm.sleep(level=2)  # discards the weights, which are about to be outdated
            self._asleep = True

    def close(self) -> None:
        self._weights.adapter.close()
        self._shut_down()

    def _refresh(self) -> None:
        """The cache wakes last, so that gathering a layer has its room."""
        self._weights.send()
        if not self._llm.reset_prefix_cache():
            raise EngineError("it kept the prefix cache of the previous weights.")
        self._wake()
        self._stale = self._asleep = False

    def _wake(self, parts: list[str] | None = None) -> None:
        if self._asleep:
            torch.cuda.empty_cache()  # vLLM cannot use what torch's allocator has kept
            self._llm.wake_up(tags=parts)

    def _shut_down(self) -> None:
        with suppress(RuntimeError):  # this frees the engine's memory, which must be there to free
            self._wake()
        # On a GPU, no other engine can start in this process while this one's tensors live.
        core = self._llm.llm_engine.engine_core
        vars(self).pop("_weights", None)
        del self._llm
        gc.unfreeze()  # vLLM froze all that it had made
        gc.collect()
        core.shutdown()

    def _completion(self, output: Any) -> Completion:
        tokens, flat = output.token_ids, output.logprobs
        if flat.token_ids != list(tokens):
            raise RuntimeError("vLLM's log-probs are not those of the sampled tokens")
        return Completion.of(tokens, flat.logprobs, finished=tokens[-1] in self._stop_tokens)
