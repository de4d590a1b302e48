"""params.yaml as types. That file explains each key."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rlvr.stages.params.compute import ClusterParams, ComputeParams
from rlvr.stages.params.data import HOLDOUT, DataParams
from rlvr.stages.params.evaluate import EvaluateParams
from rlvr.stages.params.model import ModelParams
from rlvr.stages.params.presets import (
    PRESETS,
    Algorithm,
    Baseline,
    Clip,
    Normaliser,
    Ratio,
    Scaling,
)
from rlvr.stages.params.section import Section
from rlvr.stages.params.verify import VerifyParams

Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


class RolloutParams(Section):
    engine: Literal["auto", "torch", "vllm"] = "auto"
    prompts: PositiveInt = 8
    group_size: int = 8
    max_tokens: PositiveInt = 16
    temperature: PositiveFloat = 1.0

    @field_validator("group_size")
    @classmethod
    def _has_peers(cls, size: int) -> int:
        if size < 2:
            raise ValueError("must be at least 2: a response is judged against its group")
        return size


class HadwParams(Section):
    enabled: bool = True
    scale: PositiveFloat = 1.3
    anchor: Literal["window", "kalman", "fixed"] = "window"
    window: PositiveInt = 10
    eta: NonNegativeFloat = 10.0
    min_gain: Share = 0.05
    value: Share = 0.5


class AdvantageParams(Section):
    function: str | None = None
    baseline: Baseline | None = None
    scaling: Scaling | None = None
    dynamic_sampling: bool | None = None
    max_draws: PositiveInt = 4
    hadw: HadwParams = HadwParams()


class UpdateParams(Section):
    learning_rate: NonNegativeFloat = 2e-5
    minibatches: PositiveInt = 1
    epochs: PositiveInt = 1
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_iterations: NonNegativeInt = 0
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat = 1.0
    kl: NonNegativeFloat = 0.0
    ratio: Ratio | None = None
    clip: Clip | None = None
    clip_low: Share | None = None
    clip_high: NonNegativeFloat | None = None
    normaliser: Normaliser | None = None
    importance_sampling: bool = True
    mismatch_weights: bool | None = None
    mismatch_cap: Annotated[float, Field(ge=1)] = 2.0


class TrainParams(Section):
    iterations: PositiveInt = 20
    checkpoint_every: PositiveInt = 5
    keep_checkpoints: PositiveInt = 2
    publish_checkpoint: bool = True
    journal: str = ".rlvr/runs"
    patience: PositiveInt = 10
    max_mismatch: PositiveFloat | None = None


class Params(Section):
    seed: NonNegativeInt = 0
    algorithm: str = "grpo"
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
        """The preset's row, with every part that `advantage` or `update` sets laid over it."""
        chosen = vars(self.advantage) | vars(self.update)
        parts = {part: chosen[part] for part in Algorithm._fields if chosen[part] is not None}
        return PRESETS[self.algorithm]._replace(**parts)

    @property
    def longest_response(self) -> int:
        return max(self.rollout.max_tokens, self.evaluate.longest_response(self.rollout.max_tokens))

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
        if self.verify.length_buffer > self.rollout.max_tokens:
            raise ValueError("verify.length_buffer cannot exceed rollout.max_tokens")
        for name in self.evaluate.sets:
            if name not in (self.data.eval_names() or [HOLDOUT]):
                raise ValueError(f"evaluate.sets.{name} is not an eval set: name one of data.eval")
        return self
