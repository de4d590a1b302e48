"""The embedded engine. It samples from the trainer's own weights, so there is nothing to sync.

Samples that agree so far form one branch, which is computed once. A finished sample leaves the
batch at once.
"""

import random
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from rlvr.stages.policy.model import Policy
from rlvr.stages.rollout.decoders import PlainDecoder, SharingDecoder, TrunkDecoder, trunk_length
from rlvr.stages.rollout.engine import Completion, Key, Report, Request, Turn
from rlvr.stages.rollout.history import History, ResumingDecoder
from rlvr.stages.rollout.lean_llama import lean_llama
from rlvr.stages.rollout.stop_strings import StopStrings
from rlvr.stages.rollout.thin_products import thin_products
from rlvr.stages.rollout.truncation import truncated


@dataclass
class _Sample:
    request: Request
    max_tokens: int
    stream: random.Random
    episode: Key = (0, 0)
    token_ids: "array[int]" = field(default_factory=lambda: array("i"))
    logprobs: "array[float]" = field(default_factory=lambda: array("f"))
    finished: bool = False
    at_stop_string: bool = False

    @property
    def goes_on(self) -> bool:
        return not (self.finished or self.at_stop_string) and len(self.token_ids) < self.max_tokens

    def completion(self) -> Completion:
        return Completion.of(self.token_ids, self.logprobs, self.finished, self.at_stop_string)

    @property
    def prompt(self) -> list[int]:
        return self.request.prompt_ids

    def distribution(self) -> tuple[list[int], float, int | None]:
        """Samples that have this in common can share a branch."""
        return self.prompt, self.request.top_p, self.request.top_k


Branch = list[_Sample]
Decoder = SharingDecoder | PlainDecoder


class TorchEngine:
    def __init__(
        self,
        policy: Policy,
        stop_tokens: frozenset[int],
        wave_tokens: int,
        prefill_tokens: int,
        tokenizer: Any = None,
    ) -> None:
        """Only stop strings need the `tokenizer`."""
        self._stop_strings, self._history = StopStrings(tokenizer), History(wave_tokens)
        self._policy, self._stop_tokens = policy, stop_tokens
        self._wave_tokens, self._prefill_tokens = wave_tokens, prefill_tokens

    def sample(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        report: Report | None = None,
    ) -> list[Completion]:
        samples = [
            _Sample(each, max_tokens, random.Random(each.seed), (0, place))
            for place, each in enumerate(requests)
        ]
        self._draw(samples, temperature, None, report)
        return [sample.completion() for sample in samples]

    def advance(
        self, turns: Mapping[Key, Turn], playing: Collection[Key], temperature: float
    ) -> dict[Key, Completion]:
        """Every turn ends in the call that begins it."""
        if not playing:
            self.release()
        self._history.keep_only(playing)
        samples = [_Sample(r, most, random.Random(r.seed), key) for key, (r, most) in turns.items()]
        self._draw(samples, temperature, self._history)
        return {sample.episode: sample.completion() for sample in samples}

    def release(self) -> None:
        self._history = History(self._wave_tokens)

    def close(self) -> None:
        self.release()

    @torch.no_grad()
    def _draw(
        self,
        samples: list[_Sample],
        temperature: float,
        history: History | None,
        report: Report | None = None,
    ) -> None:
        # One autocast context around everything converts each weight once, not at every step.
        with self._policy.autocast(), thin_products(self._policy), lean_llama(self._policy):
            for wave in self._waves(samples, history):
                branches = [list(same) for _, same in groupby(wave, _Sample.distribution)]
                if not self._policy.can_pack(max(len(s.prompt) + s.max_tokens for s in wave)):
                    for branch in branches:
                        self._decode(PlainDecoder(self._policy), [branch], temperature, report)
                    continue
                # Inference mode shortens every small operation, but stops autocast's cache.
                in_fp32 = self._policy.dtype == torch.float32
                with torch.inference_mode() if in_fp32 else nullcontext():
                    self._decode(self._decoder(branches, history), branches, temperature, report)

    def _waves(self, samples: list[_Sample], history: History | None) -> Iterator[list[_Sample]]:
        """Batches whose cache fits the budget, longest prompts first."""
        waiting = sorted(samples, key=lambda sample: (-len(sample.prompt), sample.prompt))
        start, max_tokens = 0, max((sample.max_tokens for sample in samples), default=0)
        trunk = 0 if history else self._trunk(samples)
        while start < len(waiting):
            row = len(waiting[start].prompt) - trunk + max_tokens
            size = max(1, (self._wave_tokens - trunk) // row)
            yield waiting[start : start + size]
            start += size

    def _trunk(self, samples: list[_Sample]) -> int:
        """How many of their first tokens the cache holds once for all."""
        longest = max((len(sample.prompt) + sample.max_tokens for sample in samples), default=0)
        return trunk_length(self._policy, [sample.prompt for sample in samples], longest)

    def _decoder(self, branches: list[Branch], history: History | None) -> SharingDecoder:
        limits = [sample.max_tokens for branch in branches for sample in branch]
        sizes = (self._policy, len(limits), max(limits), self._prefill_tokens)
        if history is None:
            trunk = self._trunk([sample for branch in branches for sample in branch])
            return TrunkDecoder(*sizes, trunk) if trunk else SharingDecoder(*sizes)
        return ResumingDecoder(*sizes, history, [branch[0].episode for branch in branches])

    def _decode(
        self, decoder: Decoder, branches: list[Branch], temperature: float, report: Report | None
    ) -> None:
        hidden = decoder.start([branch[0].prompt for branch in branches])
        while True:
            for start in range(0, len(branches), self._policy.head_chunk):
                chunk = slice(start, start + self._policy.head_chunk)
                self._extend(branches[chunk], self._policy.logits(hidden[chunk]), temperature)
            if isinstance(decoder, ResumingDecoder):
                for row, branch in enumerate(branches):
                    ended = [sample.episode for sample in branch if not sample.goes_on]
                    self._history.paths |= {key: decoder.path(row) for key in ended}
            if report and (done := [s for branch in branches for s in branch if not s.goes_on]):
                report({sample.episode[1]: sample.completion() for sample in done})
            parents, branches = _fork(branches)
            if not branches:
                return
            tokens = [branch[0].token_ids[-1] for branch in branches]
            hidden = decoder.advance(parents, tokens)

    def _extend(self, branches: list[Branch], logits: Tensor, temperature: float) -> None:
        """Give each sample its next token, drawn from its branch's logits by its own stream."""
        widest = max(map(len, branches))
        logprobs = (logits / (temperature or 1.0)).log_softmax(-1)
        if temperature == 0:
            tokens = logprobs.argmax(-1, keepdim=True).expand(-1, widest)
        else:
            logprobs = truncated(logprobs, [branch[0].request for branch in branches])
            draws = [[s.stream.random() for s in b] + [0.0] * (widest - len(b)) for b in branches]
            cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
            points = cumulative.new_tensor(draws) * cumulative[:, -1:]
            tokens = torch.searchsorted(cumulative, points, right=True)
            tokens = tokens.clamp(max=logits.shape[1] - 1)
        chosen = zip(branches, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True)
        for row in chosen:
            for sample, token, logprob in zip(*row, strict=False):
                sample.token_ids.append(token)
                sample.logprobs.append(logprob)
                sample.finished = token in self._stop_tokens
                if sample.request.stop and not sample.finished:
                    ends = self._stop_strings.end(sample.token_ids, sample.request.stop)
                    sample.at_stop_string = ends


def _fork(branches: list[Branch]) -> tuple[list[int], list[Branch]]:
    """Split branches by their newest token and drop finished samples; name each one's parent.

    A branch keeps its parent's row where it can, which spares the cache a copy.
    """
    children: dict[tuple[int, int], Branch] = defaultdict(list)
    for parent, branch in enumerate(branches):
        for sample in branch:
            if sample.goes_on:
                children[parent, sample.token_ids[-1]].append(sample)
    staying = {parent: (parent, token) for parent, token in children if parent < len(children)}
    moving = (child for child in children if staying.get(child[0]) != child)
    order = [staying.get(row) or next(moving) for row in range(len(children))]
    return [parent for parent, _ in order], [children[child] for child in order]
