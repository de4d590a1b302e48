"""vLLM, kept loaded in this process and fed the trainer's weights from memory."""

import gc
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from rlvr.stages.errors import EngineError
from rlvr.stages.policy.architecture import text_model
from rlvr.stages.policy.model import Policy
from rlvr.stages.policy.nvidia import compiler_fault
from rlvr.stages.rollout.engine import Completion, Key, Report, Request, Turn
from rlvr.stages.rollout.hand_over import HandOver
from rlvr.stages.rollout.stop_strings import StopStrings
from rlvr.stages.rollout.vllm_adapter import engine_settings
from rlvr.stages.rollout.vllm_start import VllmSetup, set_variables, sparing_the_trainer, start_vllm

STEPS = 8
"""Between two looks at whose tool has answered. From another process, a look costs a step."""


@dataclass
class _Running:
    key: Key
    stop: tuple[str, ...]
    seen: int = 0
    """So many of its tokens have been searched for those."""


class VllmEngine:
    def __init__(
        self, policy: Policy, stop_tokens: frozenset[int], setup: VllmSetup, tokenizer: Any = None
    ) -> None:
        """The engine sleeps, wakes and reloads once here, so that a fault shows before any work."""
        set_variables(setup)
        self._stop_tokens, self._on_gpu = sorted(stop_tokens), policy.device.type == "cuda"
        self._stale, self._asleep, self._is_checked = True, False, False
        self._stop_strings, self._names = StopStrings(tokenizer), count()
        self._running: dict[str, _Running] = {}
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
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        report: Report | None = None,
    ) -> list[Completion]:
        turns = {(0, n): Turn(request, max_tokens) for n, request in enumerate(requests)}
        ended = new = self.advance(turns, turns, temperature)
        while len(ended) < len(turns):
            if report and new:
                report({place: each for (_, place), each in new.items()})
            ended |= (new := self._step())
        self._is_checked = False
        return [ended[key] for key in turns]

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        """Earlier turns come from vLLM's prefix cache.

        The ranks of a split engine take the same steps, so no clock decides how many.
        """
        if self._stale:
            self._wake(["weights"])
            self._refresh()
        if not self._is_checked:
            self._weights.check()
        self._is_checked = bool(playing)
        if not playing:
            self._abandon()
        for key, turn in turns.items():
            self._begin(key, turn, temperature)
        return {key: each for _ in range(STEPS) for key, each in self._step().items()}

    def release(self) -> None:
        self._abandon()
        self._stale, self._is_checked = True, False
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

    def _begin(self, key: Key, turn: Turn, temperature: float) -> None:
        """A request per sample: with n > 1 vLLM would count seeds upwards from the request's."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        request, name = turn.request, str(next(self._names))
        settings = SamplingParams(
            seed=request.seed,
            max_tokens=turn.max_tokens,
            temperature=temperature,
            top_p=request.top_p,
            top_k=request.top_k or 0,
            stop_token_ids=self._stop_tokens,
            logprobs=0,  # the sampled token's alone
            flat_logprobs=True,
            detokenize=False,
            output_kind=RequestOutputKind["CUMULATIVE" if request.stop else "FINAL_ONLY"],
        )
        prompt = {"type": "token", "prompt_token_ids": request.prompt_ids}
        adapter = self._weights.adapter.request
        self._llm.llm_engine.add_request(name, prompt, settings, lora_request=adapter)
        self._running[name] = _Running(key, request.stop)

    def _step(self) -> dict[Key, Completion]:
        ended, engine = {}, self._llm.llm_engine
        for result in engine.step() if self._running else ():
            running, output = self._running[result.request_id], result.outputs[0]
            if (length := self._stop_string_ends(running, output.token_ids)) or result.finished:
                ended[running.key] = self._completion(output, length)
                del self._running[result.request_id]
                if not result.finished:
                    engine.abort_request([result.request_id])
        return ended

    def _stop_string_ends(self, running: _Running, tokens: Sequence[int]) -> int | None:
        """After how many tokens. vLLM's own check needs its tokenizer, and has other rules."""
        unseen, running.seen = range(running.seen + 1, len(tokens) + 1), len(tokens)
        for length in unseen if running.stop else ():
            is_stop_token = tokens[length - 1] in self._stop_tokens
            own = tokens if length == len(tokens) else tokens[:length]
            if not is_stop_token and self._stop_strings.end(own, running.stop):
                return length
        return None

    def _abandon(self) -> None:
        if self._running:
            self._llm.llm_engine.abort_request(list(self._running))
            self._running = {}

    def _completion(self, output: Any, length: int | None) -> Completion:
        tokens, flat = list(output.token_ids), output.logprobs
        if flat.token_ids != tokens:
            raise RuntimeError("vLLM's log-probs are not those of the sampled tokens")
        finished = tokens[-1] in self._stop_tokens
        return Completion.of(tokens[:length], flat.logprobs[:length], finished, bool(length))
