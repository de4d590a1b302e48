"""What makes a result the same result. Keys, fingerprints, stamps and `compare` all ask here.

A setting counts by its value, default or not, wherever its declaration says that it has an effect.
Limits, machine settings and software do not count.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, get_args

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.schedule import learning_rate
from rlvr.stages.params.section import (
    ADVANTAGE,
    EVALUATE,
    PREPARE,
    PUBLISH,
    ROLLOUT,
    UPDATE,
    VERIFY,
    Effect,
    Section,
)
from rlvr.stages.params.settings import Params

TRAINING = (ROLLOUT, VERIFY, ADVANTAGE, UPDATE)
STAGES = {
    "prepare": ([PREPARE], ["model", "data"]),
    "rollout": ([ROLLOUT], ["model"]),
    "verify": ([VERIFY], ["rewards"]),
    "advantage": ([ADVANTAGE], ["formula"]),
    "train": ([*TRAINING, EVALUATE, PUBLISH], ["model", "rewards", "formula"]),
    "evaluate": ([VERIFY, EVALUATE], ["model", "rewards"]),
    "report": ([], []),
}
"""For each of DVC's stages, the kinds of settings and the `Inputs` that decide its result."""
SCHEDULE = {"update.learning_rate", "update.schedule", "update.warmup_iterations"}


class Inputs(NamedTuple):
    """Digests of what the settings name."""

    model: str
    data: str
    rewards: str
    """The user's verifier and rewards, with all that they import."""
    formula: str
    """Likewise the user's advantage function."""


def settings(params: Params, *kinds: Effect) -> dict[str, Any]:
    """Those that now have one of these effects, by dotted name, with the preset spelt out."""
    values, wanted = params.model_dump(mode="json"), {kind.on for kind in kinds}
    for part, value in params.method._asdict().items():
        values["advantage" if part in values["advantage"] else "update"][part] = value
    return {
        name: value
        for name, value, effects in declarations(params, values)
        if any(effect.on in wanted and effect.holds(params) for effect in effects)
    }


def declarations(
    section: Section, values: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, list[Effect]]]:
    """Every setting's dotted name, value and effects. One that declares none is a bug."""
    for name, declared in type(section).model_fields.items():
        inner, key = getattr(section, name), prefix + name
        if effects := [mark for mark in declared.metadata if isinstance(mark, Effect)]:
            yield key, values[name], effects
        elif isinstance(inner, Section):
            yield from declarations(inner, values[name], f"{key}.")
        elif any(kind in Section.__subclasses__() for kind in get_args(declared.annotation)):
            for each in inner:
                yield from declarations(inner[each], values[name][each], f"{key}.{each}.")
        else:
            raise TypeError(f"The setting {key} does not declare its effect: see section.py.")


def stamp(stage: str, params: Params, inputs: Inputs) -> dict[str, str]:
    kinds, names = STAGES[stage]
    return {"settings": digest(settings(params, *kinds))} | {n: getattr(inputs, n) for n in names}


def trial_settings(params: Params) -> dict[str, Any]:
    """All that decide a run and its evaluation, from the sources on."""
    whole = settings(params, PREPARE, *TRAINING, EVALUATE)
    return whole | {"train.iterations": params.train.iterations}


def trial_key(params: Params, inputs: Inputs) -> str:
    return digest([trial_settings(params), inputs])


@dataclass(frozen=True)
class Identity:
    """Of a run on prepared problems, which count by their content, not by their source."""

    params: Params
    inputs: Inputs
    problems: str
    _policies: list[str] = field(default_factory=list, compare=False)

    @cached_property
    def key(self) -> str:
        """Names the journal."""
        return digest([self.inputs.model, self._training])

    @cached_property
    def lineage(self) -> str:
        """The key, with what `prepare` was given in place of what it made."""
        return digest([settings(self.params, PREPARE, *TRAINING), self.inputs])

    def policy(self, iteration: int) -> str:
        """The name of the policy after so many iterations: of the one before, and that iteration.

        Two runs that agree up to an iteration therefore give its policy one name.
        """
        names, params = self._policies, self.params
        steady = {
            k: v for k, v in self._training.items() if k not in {*SCHEDULE, "train.iterations"}
        }
        while (step := len(names)) <= iteration:
            if step:
                rate = learning_rate(params.update, step, params.train.iterations)
                names.append(digest([names[-1], steady, rate]))
            else:
                names.append(self.inputs.model)
        return names[iteration]

    def rollouts(self, iteration: int, draw: int) -> str:
        sampling = settings(self.params, ROLLOUT)
        return digest([self.policy(iteration - 1), self.problems, sampling, iteration, draw])

    def rewards(self, rollouts: str) -> str:
        return digest([rollouts, settings(self.params, VERIFY), self.inputs.rewards])

    def advantages(self, rewards: list[str], state: object) -> str:
        return digest([rewards, state, settings(self.params, ADVANTAGE), self.inputs.formula])

    @cached_property
    def _training(self) -> dict[str, Any]:
        files = {"reward files": self.inputs.rewards, "advantage file": self.inputs.formula}
        return settings(self.params, *TRAINING) | files | {"data.train": self.problems}

    def differences(self, other: "Identity") -> list[str]:
        """What parts the two, in the user's words."""
        ours, theirs = (each._training | {"model": each.inputs.model} for each in (self, other))
        found = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
        # One that has only gained or lost its effect, through another, has not changed itself.
        written = [flatten(each.params.model_dump(mode="json")) for each in (self, other)]
        found -= {n for n in ours.keys() ^ theirs.keys() if written[0].get(n) == written[1].get(n)}
        if self.params.algorithm != other.params.algorithm:
            parts = self.params.method._fields
            found = {"algorithm" if name.partition(".")[2] in parts else name for name in found}
        return sorted(found)


def evaluation_key(params: Params, rewards: str, sets: dict[str, list[Any]]) -> str:
    """Of all that decides an evaluation but the policy. `sets` has what identifies each set."""
    limit = params.rollout.max_tokens
    sampling = {name: params.evaluate.sampling(name, limit).deciding() for name in sets}
    shared = [params.seed, params.model.precision, params.evaluate.split_by]
    return digest([sets, sampling, shared, settings(params, VERIFY), rewards])
