"""One episode, from its opening to its stop reason. Ids are only ever appended."""

from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlvr.stages.artifacts.batch import Conversation, Rollout
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.episodes.chat import Chat
from rlvr.stages.episodes.processes import Remote
from rlvr.stages.episodes.terms import PROMPT_TOO_LONG, Fault, Message, Step
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.rollout.engine import Completion, Turn
from rlvr.stages.rollout.stage import Slot
from rlvr.stages.verify.styles import cells_of, row_of
from rlvr.stages.verify.user_functions import shown_name

Script = Generator[Turn | Callable[[], Any], Any, None]
"""Yields a turn to sample, or a call to make in another thread, and is sent the result."""


class Rules(NamedTuple):
    max_prompt_tokens: int
    max_tokens: int
    turn_tokens: int
    max_turns: int
    max_observation_chars: int


class Setting(NamedTuple):
    """Where an episode takes place."""

    environment: str | None
    entry: Entry
    chat: Chat
    before_step: Callable[[Message, int], Message]
    """Answers the calls that need a sandbox. It is given a seed."""
    remote: Remote


@dataclass
class Episode:
    slot: Slot
    rules: Rules
    prompt_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    loss_mask: list[bool] = field(default_factory=list)
    text: str = ""
    turns: int = 0
    stop_reason: str = ""
    conversation: Conversation | None = None

    def single_turn(self, decode: Callable[[Completion], str]) -> Script:
        """For a problem that has no environment, among others that have."""
        self.prompt_ids = self.slot.problem.prompt_ids
        completion = yield from self._turn(self.rules.max_tokens, decode)
        self.stop_reason = completion.stop_reason

    def play(self, setting: Setting) -> Script:
        self.conversation = Conversation([], 0, setting.chat.tools, None, {}, 0, 0, None, False)
        try:
            yield from self._take_turns(setting, (yield from self._open(setting)))
            reward, state = yield partial(setting.remote.call, "finish")
            self._note(Step([], reward, True), environment_state=state)
            yield partial(setting.remote.call, "close")
        except Fault as fault:
            name = shown_name(setting.environment or "rollout.tools")
            self.stop_reason = fault.stop_reason
            self._note(fault=f"{name} {fault.what_happened}")
            if setting.remote.is_alive and not fault.what_happened.endswith(" in close"):
                with suppress(Fault):
                    yield partial(setting.remote.call, "close")
        finally:
            setting.remote.hang_up()

    def rollout(self) -> Rollout:
        slot = self.slot
        return Rollout(
            slot.iteration,
            slot.group,
            slot.sample,
            slot.problem.id,
            prompt_ids=np.array(self.prompt_ids, np.int32),
            token_ids=np.array(self.token_ids, np.int32),
            logprobs=np.array(self.logprobs, np.float32),
            text=self.text,
            finished=self.stop_reason in ("done", "stop_token", "stop_string"),
            loss_mask=np.array(self.loss_mask, bool),
        )

    def _open(self, setting: Setting) -> Generator[Callable[[], Any], Any, str]:
        """Returns the prefill."""
        problem, seed, limit = self.slot.problem, self.slot.group_seed, self.rules.max_prompt_tokens
        call = setting.remote.call
        yield partial(call, "make", setting.environment, self.rules.max_observation_chars, seed)
        row = problem.replaced | row_of(problem)
        row["answer"] = problem.answer or cells_of(problem)["answer"]  # a grid is no gold
        messages = yield partial(call, "reset", row, cells_of(problem), seed)
        ids, opens_think, messages, prefill = setting.chat.opening(setting.entry, messages)
        self._note(messages=messages, prompt_messages=len(messages), opens_think=opens_think)
        if not ids or len(ids) > limit:
            count = "far too many" if ids is None else len(ids)
            raise Fault(
                PROMPT_TOO_LONG,
                f"gave a prompt of {count} tokens, and data.max_prompt_tokens and the model's "
                f"context leave room for 1 to {limit}",
            )
        self.prompt_ids = ids
        return prefill

    def _take_turns(self, setting: Setting, prefill: str) -> Script:
        chat, rules = setting.chat, self.rules
        while True:
            assert self.conversation
            before, limit = self.prompt_ids + self.token_ids, min(rules.turn_tokens, self._room)
            completion = yield from self._turn(limit, lambda each: each.text(chat.tokenizer))
            message = chat.message(completion, before, prefill, self.conversation.opens_think)
            self.conversation.messages.append(message)
            step = Step(*(yield partial(self._step, setting, message)))
            self._note(step)
            if reason := self._why_it_ends(completion, step):
                self.stop_reason = reason
                return
            is_closed = completion.stop_reason == "stop_token"
            ids, opens_think = chat.bridge(setting.entry, message, step.messages, is_closed)
            if len(ids) >= self._room:
                self.stop_reason = "no_room"
                return
            self._append(ids, [0.0] * len(ids), by_policy=False)
            self._note(opens_think=opens_think)
            prefill = ""

    def _turn(
        self, max_tokens: int, decode: Callable[[Completion], str]
    ) -> Generator[Turn, Completion, Completion]:
        first = self.slot.request
        seed = derive_seed(first.seed, "turn", self.turns) if self.turns else first.seed
        request = replace(first, prompt_ids=self.prompt_ids + self.token_ids, seed=seed)
        completion = yield Turn(request, max_tokens)
        self._append(completion.token_ids.tolist(), completion.logprobs.tolist(), by_policy=True)
        self.text, self.turns = decode(completion), self.turns + 1
        return completion

    def _step(self, setting: Setting, message: Message) -> Any:
        return setting.remote.call("step", setting.before_step(message, self.slot.group_seed))

    def _why_it_ends(self, completion: Completion, step: Step) -> str | None:
        if not completion.finished and not self._room:
            return "max_tokens"
        if step.done:
            return "done" if completion.finished else "turn_tokens"
        return "max_turns" if self.turns == self.rules.max_turns else None

    @property
    def _room(self) -> int:
        return self.rules.max_tokens - len(self.token_ids)

    def _append(self, ids: list[int], logprobs: list[float], by_policy: bool) -> None:
        self.token_ids += ids
        self.logprobs += logprobs
        self.loss_mask += [by_policy] * len(ids)

    def _note(self, step: Step | None = None, **facts: Any) -> None:
        so_far = self.conversation
        assert so_far
        if step:
            results = [each for each in step.messages if each["role"] == "tool"]
            facts["messages"] = so_far.messages + step.messages
            facts["tool_calls"] = so_far.tool_calls + len(results)
            facts["tool_errors"] = so_far.tool_errors + sum("error" in each for each in results)
            if step.reward is not None:
                facts["environment_reward"] = (so_far.environment_reward or 0.0) + step.reward
        self.conversation = so_far._replace(**facts)
