"""Playing a draw's problems in their environments."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rlvr.stages.artifacts.batch import Batch
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.episodes.chat import Chat
from rlvr.stages.episodes.episode import Episode, Rules, Script, Setting
from rlvr.stages.episodes.processes import Host, Remote
from rlvr.stages.episodes.schedule import Schedule
from rlvr.stages.episodes.terms import PYTHON, Fault, Message, Schema
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.params.settings import Params
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.rollout.engine import Key, Sampler
from rlvr.stages.rollout.stage import Slot, single_turns
from rlvr.stages.rollout.whole_groups import OnGroups, WholeGroups
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.pool_process import START_SECONDS
from rlvr.stages.verify.verifier import workers_here

if TYPE_CHECKING:
    from rlvr.stages.verify.code.grader import CodeGrader

MOST_AT_ONCE = 1024
"""Episodes under way, each of which is a process."""


class Environments(AbstractContextManager["Environments"]):
    """Those of one set of settings. The user's code is loaded when an episode first needs it."""

    def __init__(
        self, params: Params, code: UserCode, sources: Sequence[SourceParams] = ()
    ) -> None:
        """`sources` are those that problems may come from, beside the ones in `params`."""
        self.params, self._code = params, code
        self._sources = [*params.data.sources(), *sources]
        self._host: Host | None = None
        self._sandbox: CodeGrader | None = None
        self._chats: dict[str | None, Chat] = {}
        self._encoder: PromptEncoder | None = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._host:
            self._host.close()
        if self._sandbox:
            self._sandbox.close()
        self._host = self._sandbox = None

    def play(
        self,
        sampler: Sampler,
        slots: Sequence[Slot],
        max_tokens: int,
        temperature: float,
        on_groups: OnGroups | None = None,
    ) -> Batch:
        if not any(self._plays(slot.problem) for slot in slots):
            return single_turns(sampler, slots, max_tokens, temperature, on_groups)
        rules, rollout = self._rules(max_tokens, sampler.context_length), self.params.rollout
        episodes = {(slot.group, slot.sample): Episode(slot, rules) for slot in slots}
        longest = max(len(slot.problem.prompt_ids) for slot in slots) + max_tokens
        at_once = min(MOST_AT_ONCE, sampler.episodes_at_once(longest))
        pass_on = _passing_on(episodes, on_groups) if on_groups else lambda key: None
        threads, faults = ThreadPoolExecutor(rollout.concurrency), Counter[str]()
        try:
            groups = [
                self._scripts({key: episodes[key] for key in keys}, sampler)
                for _, keys in groupby(episodes, lambda key: key[0])
            ]
            played = sum(self._plays(slot.problem) for slot in slots)
            for key in Schedule(sampler, temperature, threads, at_once).run(groups):
                if (conversation := episodes[key].conversation) and conversation.fault:
                    faults[conversation.fault] += 1
                    _stop_if_common(faults, played, rollout.max_faults)
                pass_on(key)
        except BaseException:
            self.close()  # which ends the calls that threads are waiting in
            raise
        finally:
            threads.shutdown(cancel_futures=True)
        return _batch(list(episodes.values()))

    def _plays(self, problem: Problem) -> bool:
        return bool(problem.environment) or self.params.rollout.plays

    def _rules(self, max_tokens: int, context: int | None) -> Rules:
        rollout, longest = self.params.rollout, self.params.data.max_prompt_tokens
        return Rules(
            max_prompt_tokens=min(longest, context - max_tokens) if context else longest,
            max_tokens=max_tokens,
            turn_tokens=rollout.turn_tokens or max_tokens,
            max_turns=rollout.max_turns,
            max_observation_chars=rollout.max_observation_chars,
        )

    def _scripts(self, group: dict[Key, Episode], sampler: Sampler) -> dict[Key, Script]:
        problem = next(iter(group.values())).slot.problem
        if not self._plays(problem):
            return {key: each.single_turn(sampler.decode) for key, each in group.items()}
        rollout, host, tokenizer = self.params.rollout, self._started(), sampler.tokenizer
        name, entry = problem.environment or rollout.environment, self._entry(problem, tokenizer)
        if name not in self._chats:
            tools = self._schemas(name, host)
            self._chats[name] = Chat(self.params.data, tokenizer, sampler.stop_tokens(), tools)
        setting = partial(Setting, name, entry, self._chats[name], self._with_programs_run)
        return {
            key: episode.play(setting(Remote(host, rollout.step_timeout)))
            for key, episode in group.items()
        }

    def _started(self) -> Host:
        rollout = self.params.rollout
        if self._host is None:
            named = [rollout.environment, *(source.environment for source in self._sources)]
            environments = list(dict.fromkeys(filter(None, named)))
            self._code.sources(
                e for e in environments + rollout.tools if not e.startswith("builtin:")
            )
            self._host = Host(environments, rollout.tools, self._code)
        if self._sandbox is None and PYTHON in rollout.tools:
            from rlvr.stages.verify.code.grader import CodeGrader

            self._sandbox = CodeGrader(self.params.verify.sandbox, workers_here())
        return self._host

    def _schemas(self, name: str | None, host: Host) -> list[Schema]:
        remote = Remote(host, START_SECONDS)
        try:
            schemas: list[Schema] = remote.call("describe", name)
            with suppress(Fault):  # it may expect a reset before
                remote.call("close")
        except Fault as fault:
            raise UserError(f"{name or 'rollout.tools'} {fault.what_happened}.") from None
        finally:
            remote.hang_up()
        return schemas

    def _with_programs_run(self, message: Message, seed: int) -> Message:
        if self._sandbox is None:
            return message
        from rlvr.stages.episodes.python_tool import with_programs_run

        return with_programs_run(message, self._sandbox, seed)

    def _entry(self, problem: Problem, tokenizer: Any) -> Entry:
        by_template = {source.prompt_template: source for source in self._sources}
        if len(by_template) == 1:
            return Entry(problem, f"problem {problem.id}", self._sources[0])
        self._encoder = self._encoder or PromptEncoder(self.params.data, tokenizer)
        if entry := self._encoder.entry_of(problem, by_template.values()):
            return entry
        raise UserError(f"No source gives the prompt of problem {problem.id}: run `rlvr prepare`.")


def _stop_if_common(faults: Counter[str], episodes: int, most: float) -> None:
    if faults.total() > most * episodes:
        raise UserError(
            f"{faults.most_common(1)[0][0]}. At least {faults.total()} of {episodes} episodes "
            f"broke off, which is more than rollout.max_faults ({most:g}), so none is kept. "
            "Nothing stored is lost: if a service is down, give the same command when it is back. "
            "rollout.step_timeout and max_observation_chars can be raised at any time; an edited "
            "environment or data.max_prompt_tokens starts a new run."
        )


def _passing_on(episodes: dict[Key, Episode], on_groups: OnGroups) -> Callable[[Key], None]:
    """To be told of each episode that ends."""
    rows, listed = {key: row for row, key in enumerate(episodes)}, list(episodes.values())
    groups = WholeGroups(
        [group for group, _ in episodes],
        lambda ended: _batch([listed[n] for n in ended]),
        on_groups,
    )
    return lambda key: groups.add([rows[key]])


def _batch(episodes: list[Episode]) -> Batch:
    return Batch.of(
        [episode.rollout() for episode in episodes],
        [episode.conversation for episode in episodes],
        turns=[episode.turns for episode in episodes],
        stop_reason=[episode.stop_reason for episode in episodes],
    )
