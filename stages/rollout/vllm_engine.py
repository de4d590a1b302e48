"""vLLM, kept loaded in this process and fed the trainer's weights from memory.

In one process there is no engine to outlive a killed driver, and no weight is serialised.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from rlvr.stages.errors import UserError
from rlvr.stages.policy.lora import merged_weights
from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.engine import Completion, Request

ONE_HOST = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
DEFAULTS = {
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_NO_USAGE_STATS": "1",
}


class VllmEngine:
    def __init__(
        self,
        policy: Policy,
        stop_tokens: frozenset[int],
        base: Path,
        longest: int,
        memory: float,
        in_group: bool = False,
    ) -> None:
        """`base` gives the architecture. `memory` is the share of a GPU to use while awake.

        Engines `in_group` start together, in the process group that their trainers have made.
        """
        defaults = DEFAULTS if in_group else DEFAULTS | ONE_HOST
        os.environ.update(defaults | os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"})
        self.policy, self._stop_tokens = policy, sorted(stop_tokens)
        self._on_gpu = policy.device.type == "cuda"
        self._stale, self._asleep = True, False
        if self._on_gpu:
            torch.cuda.empty_cache()
        self._llm = _start(
            model=str(base),
            dtype=str(policy.dtype).removeprefix("torch."),
            max_model_len=longest,
            skip_tokenizer_init=True,
            generation_config="vllm",  # not the model's own top-k or repetition penalty
            logprobs_mode="processed_logprobs",  # after temperature, as the trainer's are
            enable_prefix_caching=True,
            distributed_executor_backend="external_launcher" if in_group else "uni",
            use_tqdm_on_load=False,
            **(
                {"enable_sleep_mode": True, "gpu_memory_utilization": memory}
                if self._on_gpu
                else {"enforce_eager": True}
            ),
        )

    def sample(
        self, requests: Sequence[Request], max_tokens: int, temperature: float
    ) -> list[Completion]:
        from vllm import SamplingParams

        if self._stale:
            self._refresh()
        # A request per sample: with n > 1 vLLM would count seeds upwards from the request's.
        settings = [
            SamplingParams(
                seed=request.seed,
                max_tokens=max_tokens,
                temperature=temperature,
                stop_token_ids=self._stop_tokens,
                logprobs=0,
                detokenize=False,
            )
            for request in requests
        ]
        prompts = [{"prompt_token_ids": request.prompt_ids} for request in requests]
        results = self._llm.generate(prompts, settings, use_tqdm=False)
        return [self._completion(result.outputs[0]) for result in results]

    def release(self) -> None:
        self._stale = True
        if self._on_gpu and not self._asleep:
            self._llm.sleep(level=2)  # discards the weights, which are about to be outdated
            self._asleep = True

    def close(self) -> None:
        if self._asleep:  # shutting down frees the engine's memory, which sleep has freed already
            torch.cuda.empty_cache()
            with suppress(RuntimeError):
                self._llm.wake_up()
        self._llm.llm_engine.engine_core.shutdown()

    def _refresh(self) -> None:
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["weights"])
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": self._weights()})
        if not self._on_gpu:
            self._llm.apply_model(_repack_tied_head)
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept the prefix cache of the previous weights")
        if self._asleep:
            self._llm.wake_up()
        self._stale = self._asleep = False

    def _weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """The trainer's weights under the names that a checkpoint gives them, layer by layer."""
        from transformers.core_model_loading import revert_weight_conversion

        model = self.policy.model
        for _, layer in groupby(merged_weights(model), _layer_number):
            yield from revert_weight_conversion(model, dict(layer)).items()

    def _completion(self, output: Any) -> Completion:
        tokens = list(output.token_ids)
        logprobs = [
            step[token].logprob for step, token in zip(output.logprobs, tokens, strict=True)
        ]
        return Completion.of(tokens, logprobs, finished=tokens[-1] in self._stop_tokens)


def _start(**settings: Any) -> Any:
    from vllm import LLM

    try:
        return LLM(**settings)
    except ValueError as error:
        if "memory" not in str(error):
            raise
        raise UserError(
            f"vLLM lacks memory to start: {error} Here compute.vllm_memory sets its share of the "
            "GPU, compute.offload frees the rest, and max_tokens bounds its sequences."
        ) from error


def _layer_number(item: tuple[str, torch.Tensor]) -> list[str]:
    return re.findall(r"\.\d+\.", item[0])[:1]


def _repack_tied_head(model: Any) -> None:
    """On CPU the head computes from a packed copy, which a reload skips when the head is tied."""
    head = model.lm_head
    head.quant_method.process_weights_after_loading(head)
