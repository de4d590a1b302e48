"""One episode's environment, inside its own process: ours, a class in TRL's form, or only tools."""

import inspect
import json
import math
import random
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rlvr.stages.episodes.terms import ERROR, FLOOD, Fault, Message, Schema, Step
from rlvr.stages.episodes.tools import Tool, answer, awaited, schema_of
from rlvr.stages.errors import UserError

NO_TOOLS = ("reset", "get_reward", "close")
"""The public methods of a class in TRL's form that the model cannot call."""
MOST_MESSAGES = 1024
LARGEST_REWARD = 1e90
"""So that no sum of them comes near the limit on rewards."""


class World:
    """With no environment, the model calls tools until a turn has no call, and that is its answer.

    The methods take and give JSON data, and are what the sampling process can ask for.
    """

    def __init__(self, own: Any, tools: Mapping[str, Tool], most_characters: int) -> None:
        self._own, self._tools, self._most = own, dict(tools), most_characters

    def schemas(self) -> list[Schema]:
        return [schema_of(name, tool) for name, tool in self._tools.items()]

    def reset(self, row: dict[str, Any], cells: dict[str, Any], seed: int) -> Any:
        opening = self._reset(row, cells, seed)
        roles = ("system", "user", "assistant", "tool")
        return None if opening is None else self._checked(opening, "reset", roles)

    def step(self, message: Message) -> Step:
        if self._tools and message.get("tool_calls"):
            result: Any = answer(self._tools, message["tool_calls"]), None, False
        else:
            result = self._step(message)
        if not (isinstance(result, tuple | list) and len(result) == 3):
            kind = type(result).__name__
            raise Fault(ERROR, f"returned a {kind} from step, and not (messages, reward, done)")
        messages = self._checked(result[0], "step", ("user", "tool", "system"))
        return Step(messages, _reward(result[1], "step"), bool(result[2]))

    def finish(self) -> tuple[float | None, dict[str, Any]]:
        """A last reward, and what is kept of its state."""
        return None, {}

    def close(self) -> None:
        if close := getattr(self._own, "close", None):
            awaited(close())

    def _reset(self, row: dict[str, Any], cells: dict[str, Any], seed: int) -> Any:
        return None

    def _step(self, message: Message) -> Any:
        return [], None, True

    def _checked(self, given: Any, method: str, roles: tuple[str, ...]) -> list[Message]:
        """Text stands for a message of the user's, and a message for a list of it."""
        given = {"role": "user", "content": given} if isinstance(given, str) else given
        messages = [given] if isinstance(given, Mapping) else [] if given is None else given
        if not isinstance(messages, list | tuple) or not all(
            _is_message(m, roles) for m in messages
        ):
            raise Fault(
                ERROR,
                f"returned from {method} what is no list of messages, each with text as `content` "
                f"and one of {', '.join(roles)} as `role`",
            )
        if len(messages) > MOST_MESSAGES:
            raise Fault(FLOOD, f"returned over {MOST_MESSAGES} messages from {method}")
        if sum(len(message["content"]) for message in messages) > self._most:
            limit = f"rollout.max_observation_chars ({self._most})"
            raise Fault(FLOOD, f"returned more text from {method} than {limit}")
        return list(map(_plain, messages))


class OwnWorld(World):
    """`reset(row, seed)` and `step(message)`. Beside tools, it gets the turns with no call."""

    def _reset(self, row: dict[str, Any], cells: dict[str, Any], seed: int) -> Any:
        return awaited(self._own.reset(row, seed))

    def _step(self, message: Message) -> Any:
        return awaited(self._own.step(message))


class TrlWorld(World):
    """A class for TRL's `environment_factory`: its public methods are tools."""

    def __init__(self, own: Any, tools: Mapping[str, Tool], most_characters: int) -> None:
        names = [name for name in dir(own) if not name.startswith("_") and name not in NO_TOOLS]
        # Not through `getattr` alone, which would run each property.
        methods = [n for n in names if inspect.isfunction(inspect.getattr_static(own, n, None))]
        super().__init__(own, {**tools, **{n: getattr(own, n) for n in methods}}, most_characters)

    def finish(self) -> tuple[float | None, dict[str, Any]]:
        ask = getattr(self._own, "get_reward", lambda: None)
        reward, state = _reward(awaited(ask()), "get_reward"), {}
        for name in (name for name in dir(self._own) if not name.startswith("_")):
            with suppress(Exception):  # a method, a client, or a property that raises
                if len(text := json.dumps(getattr(self._own, name))) <= self._most:
                    state[name] = json.loads(text)
        return reward, state

    def _reset(self, row: dict[str, Any], cells: dict[str, Any], seed: int) -> Any:
        prompt = row["prompt"]
        *earlier, last = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
        given, parameters = cells | {"prompt": [*earlier, last]}, _parameters(self._own.reset)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            given = {name: value for name, value in given.items() if name in parameters}
        text = awaited(self._own.reset(**given))
        if not isinstance(text, str | None):
            raise Fault(ERROR, f"returned a {type(text).__name__} from reset, and not text or None")
        return None if text is None else [*earlier, last | {"content": last["content"] + text}]


def make_world(
    factory: Callable[[], Any] | None, tools: Mapping[str, Tool], most_characters: int, seed: int
) -> World:
    seed_generators(seed)
    if factory is None:
        return World(None, tools, most_characters)
    own = factory()
    return (OwnWorld if _is_ours(own) else TrlWorld)(own, tools, most_characters)


def world_to_describe(factory: Callable[[], Any] | None, tools: Mapping[str, Tool]) -> World:
    """For its schemas. As in TRL, a class in that form is made once more, to find its tools."""
    has_no_tools = isinstance(factory, type) and _is_ours(factory)
    return make_world(None if has_no_tools else factory, tools, 0, 0)


def _is_ours(own: Any) -> bool:
    """Of a class or an instance. TRL's `reset` takes a row's columns by name."""
    if not callable(getattr(own, "reset", None)):
        raise UserError("it has no method reset. Give it reset(row, seed) and step(message).")
    parameters = list(_parameters(own.reset).values())[isinstance(own, type) :]
    places = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if hasattr(own, "step") and len(places) >= 2 and (not is_open or places[0] == "row"):
        return True
    if "row" in places:
        raise UserError("give it both reset(row, seed) and step(message).")
    return False


def seed_generators(seed: int) -> None:
    """The global ones, of the libraries that the user's code has imported."""
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _parameters(method: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(method).parameters


def _is_message(message: Any, roles: tuple[str, ...]) -> bool:
    is_record = isinstance(message, Mapping)
    return is_record and message.get("role") in roles and isinstance(message.get("content"), str)


def _plain(message: Mapping[str, Any]) -> Message:
    """No tokenizer takes half of a character, which JSON can spell and a tool can echo."""
    plain: Message = {"role": message["role"]}
    if message.get("name"):
        plain["name"] = str(message["name"])[:200].encode(errors="replace").decode()
    plain["content"] = message["content"].encode(errors="replace").decode()
    return plain | ({"error": True} if message.get("error") else {})


def _reward(value: Any, method: str) -> float | None:
    if value is None:
        return None
    if not hasattr(value, "__float__"):
        raise Fault(ERROR, f"gave a {type(value).__name__} as the reward of {method}, not a number")
    if math.isnan(value) or abs(value) > LARGEST_REWARD:
        raise Fault(ERROR, f"gave {float(value):g} as the reward of {method}")
    return float(value)
