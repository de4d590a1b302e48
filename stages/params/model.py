"""The `model` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from rlvr.stages.params.section import Section


class LoraParams(Section):
    rank: NonNegativeInt = 0
    alpha: PositiveInt = 32


class ModelParams(Section):
    name: Annotated[str, Field(min_length=1)] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    lora: LoraParams = LoraParams()
