"""params.yaml as types. That file explains each key."""

from typing import Annotated, Self

from pydantic import (
    NonNegativeInt,
    field_validator,
    model_validator,
)

from rlvr.stages.params.advantage import AdvantageParams
from rlvr.stages.params.changes import apply
from rlvr.stages.params.compute import ClusterParams, ComputeParams
from rlvr.stages.params.data import HOLDOUT, DataParams
from rlvr.stages.params.evaluate import EvaluateParams
from rlvr.stages.params.model import ModelParams
from rlvr.stages.params.presets import (
    PRESETS,
    Algorithm,
    variant_name,
)
from rlvr.stages.params.rollout import TURN_SETTINGS, RolloutParams
from rlvr.stages.params.section import (
    EVALUATE,
    PUBLISH,
    ROLLOUT,
    Section,
)
from rlvr.stages.params.train import TrainParams
from rlvr.stages.params.update import UpdateParams
from rlvr.stages.params.verify import VerifyParams


class Params(Section):
    seed: Annotated[NonNegativeInt, ROLLOUT, EVALUATE] = 0
    algorithm: Annotated[str, PUBLISH] = "grpo"  # a run counts its parts, not its name
    model: ModelParams = ModelParams()
    data: DataParams = DataParams()
    rollout: RolloutParams = RolloutParams()
    verify: VerifyParams = VerifyParams()
    advantage: AdvantageParams = AdvantageParams()
    update: UpdateParams = UpdateParams()
    train: TrainParams = TrainParams()
    evaluate: EvaluateParams = EvaluateParams()
    compute: ComputeParams = ComputeParams()
    cluster: ClusterParams = ClusterParams()

    @property
    def method(self) -> Algorithm:
        """The preset's row, with every part that a section sets laid over it."""
        chosen = vars(self.rollout) | vars(self.advantage) | vars(self.update)
        parts = {part: chosen[part] for part in Algorithm._fields if chosen[part] is not None}
        return PRESETS[self.algorithm]._replace(**parts)

    @property
    def variant(self) -> str:
        return variant_name(self.algorithm, self.advantage.hadw.enabled)

    @property
    def title(self) -> str:
        return f"{self.variant} on {self.model.name}, seed {self.seed}"

    @property
    def longest_response(self) -> int:
        trained = max(phase.rollout.max_tokens for phase in self.phases().values())
        return max(trained, self.evaluate.longest_response(trained))

    @property
    def best_by(self) -> str | None:
        """The eval set that picks the policy to publish, if one does."""
        if self.train.publish == "last":
            return None
        return self.train.best_by or self.data.eval_names()[0]

    def formulas(self) -> list[str]:
        """The user's functions that decide training, beside the verifier and the rewards."""
        return [*self.rollout.functions(), *self.advantage.functions(), *self.update.functions()]

    def environments(self, *, scored: bool = False) -> list[str]:
        """Every environment and tool of training; with `scored`, those of the eval sets too."""
        own = [source.environment for source in self.data.sources(scored=scored)]
        named = [self.rollout.environment, *own, *self.rollout.tools]
        return list(dict.fromkeys(filter(None, named)))

    @property
    def has_episodes(self) -> bool:
        """At any iteration, in training or in evaluation."""
        return any(phase.environments(scored=True) for phase in self.phases().values())

    def evaluations(self) -> list[int]:
        """The iterations whose policy is scored in training. The last competes for the best."""
        every, last = self.evaluate.every, self.train.last
        return (
            sorted({*range(every, last + 1, every), *([last] if self.best_by else [])})
            if every
            else []
        )

    def at(self, iteration: int) -> Self:
        """The settings in force at that iteration, as those of a run with no changes."""
        if not self.train.changes:
            return self
        content = self.model_dump(exclude={"train": {"changes"}})
        for change in self.train.changes:
            if change.after < iteration:
                apply(content, change.set)
        return self.model_validate(content)

    def sampled_by(self, iteration: int) -> int:
        """The version of the policy that samples it, and the last whose rewards pick problems."""
        return max(0, iteration - 1 - self.at(iteration).rollout.lag)

    def lags(self, iteration: int) -> bool:
        """Whether it is sampled by an older policy than the one that it trains."""
        return self.sampled_by(iteration) < iteration - 1

    @property
    def latest(self) -> Self:
        """Those in force at the end."""
        return self.at(self.train.last)

    def phases(self) -> dict[int, Self]:
        """The settings in force after 0 iterations, and after each change."""
        starts = [0, *(change.after for change in self.train.changes)]
        return {after: self.at(after + 1) for after in starts}

    def later_data(self) -> dict[int, Self]:
        """Those of the phases that begin with training data of their own."""
        return {c.after: self.at(c.after + 1) for c in self.train.changes if c.has_data}

    def until(self, iteration: int) -> Self:
        """Without the changes that come after it."""
        return self.changed("train", changes=[c for c in self.train.changes if c.after < iteration])

    def for_evaluation(self, iteration: int) -> Self:
        """Those that score that iteration's policy: its length, turns and what decides a verdict.

        The rest stays as the run began, so that a branch and its trunk are scored alike.
        """
        first, now = self.at(1), self.at(iteration)
        verdicts = now.verify.model_dump(include={"verifier", "strict", "truncated"})
        verdicts |= {"verifiers": now.verify.verifiers, "sandbox": now.verify.sandbox}
        scored = first.changed("verify", **verdicts)
        turns = now.rollout.model_dump(include={"max_tokens", *TURN_SETTINGS})
        return scored.changed("rollout", **turns)

    def changed(self, section: str, **values: object) -> Self:
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @field_validator("algorithm")
    @classmethod
    def _is_preset(cls, name: str) -> str:
        if name not in PRESETS:
            raise ValueError(f"must be one of {', '.join(PRESETS)}")
        return name

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.update.minibatches > self.rollout.prompts:
            raise ValueError(
                f"update.minibatches is {self.update.minibatches}, but an iteration has only "
                f"{self.rollout.prompts} groups (rollout.prompts), and a group is never split"
            )
        if self.advantage.gdpo and self.advantage.function:
            raise ValueError("advantage.gdpo and advantage.function are two formulas: keep one")
        if self.verify.length_buffer > self.rollout.max_tokens:
            raise ValueError("verify.length_buffer cannot exceed rollout.max_tokens")
        name = "samplers" if self.cluster.samplers else "workers"
        if (count := getattr(self.cluster, name)) % (
            split := self.compute.vllm_tensor_parallel or 1
        ):
            raise ValueError(
                f"compute.vllm_tensor_parallel is {split}, so cluster.{name} must be a multiple "
                f"of that, and not {count}"
            )
        for name in self.evaluate.sets:
            if name not in (self.data.eval_names() or [HOLDOUT]):
                raise ValueError(f"evaluate.sets.{name} is not an eval set: name one of data.eval")
        return self

    @model_validator(mode="after")
    def _best_can_be_picked(self) -> Self:
        if self.train.publish == "last":
            return self
        names, chosen = self.data.eval_names(), self.train.best_by
        if not (names and self.evaluate.every):
            raise ValueError("train.publish: best needs an eval set, and evaluate.every above 0")
        if chosen not in names and (chosen or len(names) > 1):
            raise ValueError(f"train.best_by must name one of the eval sets: {', '.join(names)}")
        return self
