"""What makes a result the same result. Keys, fingerprints, stamps and `compare` all ask here.

A setting counts by its value, default or not, wherever its declaration says that it has an effect.
Limits, machine settings and software do not count.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, get_args

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.params.changes import CHANGES
from rlvr.stages.params.dotted import flatten
from rlvr.stages.params.rollout import beliefs_from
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
SCHEDULE = {
    "update.learning_rate",
    "update.schedule",
    "update.warmup_iterations",
    "train.iterations",
}
CHOOSING = {
    f"rollout.{name}"
    for name in ("selection", "retire_above", "uniform_share", "memory", "candidates")
}
"""They go by what is known of the problems."""
FORMULA = "advantage file"
"""The name of `Inputs.formula` in keys and records, whichever kinds of file it covers."""
ENVIRONMENT = "environment files"


class Inputs(NamedTuple):
    """Digests of what the settings name."""

    model: str
    data: str
    rewards: str
    """The user's verifier and rewards, with all that they import."""
    formula: str
    """Likewise the user's selection, advantages and loss, and what beliefs start from."""
    later: tuple[tuple[str, ...], ...] = ()
    """Those two again, and `environment` if there is one, after each of `train.changes`."""
    environment: str = ""
    """The environments and tools. It has a digest of its own, as it alone decides the pilot."""

    def deciding(self) -> tuple[object, ...]:
        """For digests."""
        return (*self[:4], *filter(None, self[4:]))

    def phases(self) -> list["Inputs"]:
        """Of the run as it begins, and after each change, less the data."""
        first = self._replace(data="", later=())
        return [
            first,
            *(Inputs(self.model, "", a, b, (), "".join(rest)) for a, b, *rest in self.later),
        ]


def settings(params: Params, *kinds: Effect) -> dict[str, Any]:
    """Those that now have one of these effects, by dotted name, with the preset spelt out."""
    values, wanted = params.model_dump(mode="json"), {kind.on for kind in kinds}
    for part, value in params.method._asdict().items():
        section = next(name for name in ("rollout", "advantage", "update") if part in values[name])
        values[section][part] = value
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


def stamp(stage: str, params: Params, inputs: Inputs) -> dict[str, Any]:
    kinds, names = STAGES[stage]
    later = {"later": list(map(list, inputs.later))} if stage == "train" and inputs.later else {}
    named = {name: getattr(inputs, name) for name in names}
    if stage == "train" and inputs.environment:
        named["environment"] = inputs.environment
    deciding = _sampling(params, inputs, 1) if stage == "rollout" else settings(params, *kinds)
    return {"settings": digest(deciding), **named, **later}


def _sampling(params: Params, inputs: Inputs, iteration: int) -> dict[str, Any]:
    """Nothing is known before iteration 1, so the built-in selections share uniform's pilot."""
    found = settings(params, ROLLOUT) | environment_files(inputs)
    if iteration == 1:
        found.pop("rollout.lag", None)  # the base model samples it either way
    if params.rollout.functions() or beliefs_from(params):
        return found | {FORMULA: inputs.formula}
    return {name: v for name, v in found.items() if iteration > 1 or name not in CHOOSING}


def environment_files(inputs: Inputs) -> dict[str, str]:
    return {ENVIRONMENT: inputs.environment} if inputs.environment else {}


def formula_files(*runs: Params) -> str:
    """What `Inputs.formula` covers in these runs, in the user's words."""
    kinds = {
        "selection": any(each.rollout.functions() for each in runs),
        "advantage": any(each.advantage.functions() for each in runs),
        "loss": any(each.update.functions() for each in runs),
        "beliefs_from": any(map(beliefs_from, runs)),
    }
    return f"{' or '.join(kind for kind, used in kinds.items() if used) or 'advantage'} file"


def trial_settings(params: Params) -> dict[str, Any]:
    """All that decide a run and its evaluation, from the sources on."""
    whole, train = settings(params, PREPARE, *TRAINING, EVALUATE), params.train
    early = {"train.stop_after": train.last} if train.last < train.length else {}
    length = {"train.epochs": train.epochs} if train.epochs else {"train.iterations": train.length}
    return whole | length | early


def trial_key(params: Params, inputs: Inputs) -> str:
    return digest([trial_settings(params), inputs.deciding()])


@dataclass(frozen=True)
class Identity:
    """Of a run on prepared problems, which count by their content, not by their source."""

    params: Params
    inputs: Inputs
    problems: str
    later_problems: tuple[str, ...] = ()
    """Those in use after each of `train.changes`."""
    _policies: list[str] = field(default_factory=list, compare=False)

    @cached_property
    def phases(self) -> dict[int, "Identity"]:
        """After 0 iterations and after each change that has an effect, a run with no changes."""
        if not self.params.train.changes:
            return {0: self}
        sets = (self.problems, *self.later_problems)
        parts = zip(self.params.phases().items(), self.inputs.phases(), sets, strict=True)
        phases: dict[int, Identity] = {}
        for (after, params), inputs, problems in parts:
            phase = Identity(params, inputs, problems)
            if not phases or phase._training != phases[max(phases)]._training:
                phases[after] = phase
        return phases

    def at(self, iteration: int) -> "Identity":
        return self.phases[max(after for after in self.phases if after < max(iteration, 1))]

    @cached_property
    def ancestry(self) -> list[str]:
        """The keys of the run without its changes, with the first, and so on to its own."""
        keys: list[str] = []
        for after, phase in self.phases.items():
            before = [keys[-1], after] if keys else [self.inputs.model]
            keys.append(digest([*before, phase._training]))
        return keys

    @property
    def key(self) -> str:
        """Names the journal."""
        return self.ancestry[-1]

    @cached_property
    def lineage(self) -> str:
        """The key, with what `prepare` was given in place of what it made."""
        return digest([settings(self.params, PREPARE, *TRAINING), self.inputs.deciding()])

    def policy(self, iteration: int) -> str:
        """The name of the policy after so many iterations: of the one before, and that iteration.

        Two runs that agree up to an iteration therefore give its policy one name.
        """
        names = self._policies
        while (step := len(names)) <= iteration:
            names.append(
                digest([names[-1], *self.at(step)._step(step)]) if step else self.inputs.model
            )
        return names[iteration]

    def shared_with(self, other: "Identity", at_most: int) -> int:
        """How many iterations from the first the two have in common."""
        parted = (n for n in range(1, at_most + 1) if self.policy(n) != other.policy(n))
        return next(parted, at_most + 1) - 1

    def rollouts(self, iteration: int, draw: int) -> str:
        now = self.at(iteration)
        sampling = _sampling(now.params, now.inputs, iteration)
        return digest([self.policy(iteration - 1), now.problems, sampling, iteration, draw])

    def rewards(self, rollouts: str, iteration: int = 1) -> str:
        now = self.at(iteration)
        return digest([rollouts, settings(now.params, VERIFY), now.inputs.rewards])

    def advantages(self, rewards: list[str], state: object, iteration: int = 1) -> str:
        now = self.at(iteration)
        return digest([rewards, state, settings(now.params, ADVANTAGE), now.inputs.formula])

    def _step(self, iteration: int) -> tuple[dict[str, Any], float]:
        """All that decides it. Of the schedule, that is only the rate."""
        steady = {k: v for k, v in self._training.items() if k not in SCHEDULE}
        return steady, learning_rate(self.params.update, iteration, self.params.train.iterations)

    @cached_property
    def _training(self) -> dict[str, Any]:
        files = {"reward files": self.inputs.rewards, FORMULA: self.inputs.formula}
        files |= environment_files(self.inputs)
        return settings(self.params, *TRAINING) | files | {"data.train": self.problems}

    def differences(self, other: "Identity") -> list[str]:
        """What parts the two, in the user's words."""
        ours, theirs = (
            each.at(1)._training | {"model": each.inputs.model} for each in (self, other)
        )
        found = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
        # One that has only gained or lost its effect, through another, has not changed itself.
        written = [flatten(each.params.model_dump(mode="json")) for each in (self, other)]
        found -= {n for n in ours.keys() ^ theirs.keys() if written[0].get(n) == written[1].get(n)}
        if FORMULA in found:
            found = found - {FORMULA} | {formula_files(self.params, other.params)}
        if ENVIRONMENT in found:
            found = found - {ENVIRONMENT} | {f"{ENVIRONMENT}, or a length limit of its episodes"}
        if self.params.algorithm != other.params.algorithm:
            parts = self.params.method._fields
            found = {"algorithm" if name.partition(".")[2] in parts else name for name in found}
        return sorted(found) or ([CHANGES] if self.key != other.key else [])


def evaluation_key(params: Params, rewards: str, sets: dict[str, list[Any]]) -> str:
    """Of all that decides an evaluation but the policy. `sets` has what identifies each set."""
    limit = params.rollout.max_tokens
    sampling = {name: params.evaluate.sampling(name, limit).deciding() for name in sets}
    shared = [params.seed, params.model.precision, params.evaluate.split_by]
    return digest([sets, sampling, shared, settings(params, VERIFY), rewards])
