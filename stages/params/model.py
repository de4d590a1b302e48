"""The `model` section of params.yaml."""

import re
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from rlvr.stages.params.section import (
    EVALUATE,
    NO_EFFECT,
    ROLLOUT,
    UPDATE,
    Section,
)


class LoraParams(Section):
    rank: Annotated[NonNegativeInt, UPDATE] = 0
    alpha: Annotated[PositiveInt, UPDATE.when(lambda p: p.model.lora.rank)] = 32


class ModelParams(Section):
    """The model counts by its content or commit, not by its name."""

    name: Annotated[str, Field(min_length=1), NO_EFFECT] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: Annotated[str | None, NO_EFFECT] = None
    precision: Annotated[Literal["auto", "fp32", "bf16"], ROLLOUT, EVALUATE] = "auto"
    lora: LoraParams = LoraParams()

    @property
    def label(self) -> str:
        """Its name for people, which says nothing of this machine's folders."""
        if cached := re.search(r"models--(.+)/snapshots/", self.name):  # the hub's cache
            return cached[1].replace("--", "/")
        return PurePath(self.name).name if self.name.startswith(("/", "~")) else self.name
