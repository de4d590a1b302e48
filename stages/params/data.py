"""The `data` section: where problems come from and how they become prompts."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from rlvr.stages.params.section import Section

PLACEHOLDER = "{prompt}"


def _has_placeholder(template: str) -> str:
    if PLACEHOLDER not in template:
        raise ValueError(f"write {PLACEHOLDER} where the problem goes")
    return template


PromptTemplate = Annotated[str, AfterValidator(_has_placeholder)]


class SourceParams(Section):
    path: str = Field(min_length=1)
    """A file, a glob, a folder, `hf:NAME` or `builtin:NAME`."""
    prompt_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    tolerance: float | None = Field(default=None, ge=0, lt=1)
    prompt_template: PromptTemplate | None = None

    @model_validator(mode="after")
    def _hub_keys_need_the_hub(self) -> Self:
        if (self.config or self.revision) and not self.path.startswith("hf:"):
            raise ValueError("`config` and `revision` are for hf: sources only")
        return self


def _by_shape(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    """Try only the form that the user wrote, so that a mistake gives one error and not four."""
    if isinstance(value, dict):
        return SourceParams.model_validate(value)
    if isinstance(value, list) and value:
        return _SEVERAL.validate_python(value)
    if not value or not isinstance(value, str | SourceParams):
        raise ValueError("give a path, a mapping with `path`, or a list of those")
    return handler(value)


_OneSource = Annotated[str | SourceParams, WrapValidator(_by_shape)]
_SEVERAL = TypeAdapter(list[_OneSource])
SourceSpec = Annotated[str | SourceParams | list[str | SourceParams], WrapValidator(_by_shape)]


def check_set_name(name: str) -> str:
    """An eval set's name is also its file's name, on any system."""
    if name.casefold() == "train":
        raise ValueError("an eval set cannot be named `train`: choose another name")
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or len(name.encode()) > 100:
        raise ValueError(
            f"{name!r} cannot name an eval set: use at most 100 bytes, no slash and no leading dot"
        )
    return name


class DataParams(Section):
    train: SourceSpec = "builtin:addition"
    eval: dict[str, SourceSpec] = Field(default_factory=dict)
    holdout: NonNegativeInt = 32
    eval_limit: PositiveInt | None = None
    max_prompt_tokens: PositiveInt = 1024
    system_prompt: str | None = None
    prompt_template: PromptTemplate | None = None
    use_chat_template: bool = True
    chat_options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("eval")
    @classmethod
    def _names_are_files(cls, sets: dict[str, SourceSpec]) -> dict[str, SourceSpec]:
        if len({check_set_name(name).casefold() for name in sets}) < len(sets):
            raise ValueError("two eval sets' names differ only in case: rename one")
        return sets
