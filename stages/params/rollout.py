"""The `rollout` section: which problems are drawn, and how responses and episodes are sampled."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator

from rlvr.stages.params.section import (
    EVALUATE,
    LIMIT,
    MACHINE,
    PREPARE,
    ROLLOUT,
    Effect,
    Section,
)

BUILT_IN_SELECTIONS = ("uniform", "posterior")
SELECTING = ROLLOUT.when(lambda p: p.rollout.selection != "uniform")
POSTERIOR = ROLLOUT.when(lambda p: p.rollout.selection == "posterior")
RETIRING = ROLLOUT.when(lambda p: p.method.retire_above)
CHOOSING = ROLLOUT.when(lambda p: chooses(p))
INFORMED = ROLLOUT.when(lambda p: beliefs_from(p))
CALCULATOR, PYTHON = "builtin:calculator", "builtin:python"
TURN_SETTINGS = ("stop", "environment", "tools", "max_turns", "turn_tokens")
"""They say what a response is, in training and in evaluation alike."""
STEP_LIMITS = ("step_timeout", "max_observation_chars", "max_faults", "concurrency")
MOST_STOPS, LONGEST_STOP = 64, 256


def _in_turns(holds: Any) -> tuple[Effect, Effect]:
    return ROLLOUT.when(holds), EVALUATE.when(holds)


STOPPING = _in_turns(lambda p: p.rollout.stop)
WITH_ENVIRONMENT = _in_turns(lambda p: p.rollout.environment)
WITH_TOOLS = _in_turns(lambda p: p.rollout.tools)
PLAYING = _in_turns(lambda p: p.rollout.plays)


def sets_the_task(environment: str | None) -> bool:
    """Whether it may bring its own opening and reward, so that a row needs neither."""
    return environment not in (None, CALCULATOR)


def check_environment(name: str | None) -> str | None:
    if name in (None, CALCULATOR) or (":" in str(name) and not str(name).startswith("builtin:")):
        return name
    remedy = f"; {PYTHON} goes in rollout.tools" if name == PYTHON else ""
    raise ValueError(f"give file.py:Class, package.module:Class or {CALCULATOR}{remedy}")


def chooses(params: Any) -> bool:
    """Whether what is known of the problems decides which are drawn."""
    return params.rollout.selection != "uniform" or bool(params.method.retire_above)


def beliefs_from(params: Any) -> str | None:
    """That setting, where it has an effect."""
    name: str | None = params.rollout.beliefs_from
    return name if chooses(params) else None


class RolloutParams(Section):
    engine: Annotated[Literal["auto", "torch", "vllm"], MACHINE] = "auto"
    prompts: Annotated[PositiveInt, ROLLOUT] = 8
    group_size: Annotated[int, ROLLOUT] = 8
    max_tokens: Annotated[PositiveInt, ROLLOUT, EVALUATE] = 16
    temperature: Annotated[PositiveFloat, ROLLOUT] = 1.0
    stop: Annotated[list[str], Field(max_length=MOST_STOPS), *STOPPING] = Field(
        default_factory=list
    )
    environment: Annotated[
        str | None,
        AfterValidator(check_environment),
        PREPARE.when(lambda p: p.rollout.sets_the_task),
        *WITH_ENVIRONMENT,
    ] = None
    tools: Annotated[list[str], *WITH_TOOLS] = Field(default_factory=list)
    max_turns: Annotated[PositiveInt, *PLAYING] = 8
    turn_tokens: Annotated[PositiveInt | None, *PLAYING] = None
    step_timeout: Annotated[PositiveFloat, LIMIT] = 60.0
    max_observation_chars: Annotated[PositiveInt, LIMIT] = 100_000
    max_faults: Annotated[float, Field(ge=0, lt=1), LIMIT] = 0.5
    concurrency: Annotated[int, Field(ge=1, le=1024), LIMIT] = 256
    lag: Annotated[int, Field(ge=0, le=1), ROLLOUT.when(lambda p: p.rollout.lag)] = 0
    selection: Annotated[str, SELECTING] = "uniform"
    retire_above: Annotated[float | Literal[False] | None, RETIRING] = None
    """None leaves it to the preset, and False turns it off."""
    uniform_share: Annotated[float, Field(ge=0, lt=1), CHOOSING] = 0.25
    memory: Annotated[float, Field(gt=0, le=1), SELECTING] = 0.5
    candidates: Annotated[PositiveInt, POSTERIOR] = 8
    beliefs_from: Annotated[str | None, Field(min_length=1), INFORMED] = None

    @property
    def uniform_prompts(self) -> int:
        """How many of a draw's problems measure the policy, where the others are chosen."""
        return math.ceil(round(self.uniform_share * self.prompts, 9))

    @property
    def plays(self) -> bool:
        """Whether every problem is an episode. A source may have an environment of its own."""
        return bool(self.environment or self.tools)

    @property
    def sets_the_task(self) -> bool:
        return sets_the_task(self.environment)

    @field_validator("stop", "tools", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else [] if given is None else given

    @field_validator("stop")
    @classmethod
    def _stops_are_short(cls, stops: list[str]) -> list[str]:
        if not all(0 < len(each) <= LONGEST_STOP for each in stops):
            raise ValueError(f"each string must have 1 to {LONGEST_STOP} characters")
        return stops

    @field_validator("tools")
    @classmethod
    def _are_tools(cls, tools: list[str]) -> list[str]:
        names = [each.rpartition(":")[2] for each in tools]
        for tool, name in zip(tools, names, strict=True):
            if tool not in (CALCULATOR, PYTHON) and (":" not in tool or tool == f"builtin:{name}"):
                raise ValueError(f"{tool!r} is not file.py:function, {CALCULATOR} or {PYTHON}")
            if names.count(name) > 1:
                raise ValueError(f"two tools are named {name}, and the model calls one by name")
        return tools

    @field_validator("group_size")
    @classmethod
    def _has_peers(cls, size: int) -> int:
        if size < 2:
            raise ValueError("must be at least 2: a response is judged against its group")
        return size

    @field_validator("selection")
    @classmethod
    def _is_a_selection(cls, name: str) -> str:
        if name not in BUILT_IN_SELECTIONS and ":" not in name:
            raise ValueError(f"must be {', '.join(BUILT_IN_SELECTIONS)} or file.py:function")
        return name

    @field_validator("retire_above", mode="before")
    @classmethod
    def _is_a_pass_rate(cls, rate: Any) -> float | bool | None:
        if rate is None or rate is False:
            return rate
        with suppress(TypeError, ValueError):
            if rate is not True and 0 < float(rate) <= 1:
                return float(rate)
        raise ValueError("must be a pass rate above 0 and at most 1, or false for never")

    def functions(self) -> list[str]:
        return [] if self.selection in BUILT_IN_SELECTIONS else [self.selection]
