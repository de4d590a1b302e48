"""The `data` section: where problems come from and how they become prompts."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError
from rlvr.stages.params.rollout import check_environment
from rlvr.stages.params.section import (
    PREPARE,
    Section,
    omitted_at,
)
from rlvr.stages.params.verify import BUILT_IN_VERIFIERS

PLACEHOLDER = "{prompt}"
HOLDOUT = "holdout"
"""The eval set that problems held out of training form."""
LONGEST_NAME = 64
FUNCTION = re.compile(r"(?!hf:|builtin:)(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")


def _has_placeholder(template: str) -> str:
    if PLACEHOLDER not in template:
        raise ValueError(f"write {PLACEHOLDER} where the problem goes")
    return template


PromptTemplate = Annotated[str, AfterValidator(_has_placeholder)]


class SourceParams(Section):
    path: str = Field(min_length=1)
    """A file, a glob, a folder, `hf:NAME`, `builtin:NAME` or `file.py:function`."""
    prompt_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    tolerance: float | None = Field(default=None, ge=0, lt=1)
    prompt_template: PromptTemplate | None = None
    row_template: str | None = Field(default=None, min_length=1)
    holdout: NonNegativeInt | None = None
    name: str | None = omitted_at(None)
    """In metrics and results, where a set has several sources."""
    weight: PositiveFloat | None = omitted_at(None)
    """Its share of the draws is this over the sum of the weights. Beside others, None is 1."""
    limit: PositiveInt | None = omitted_at(None)
    verifier: str | None = omitted_at(None)
    """In place of `verify.verifier`, for this source's problems."""
    environment: Annotated[str | None, AfterValidator(check_environment)] = omitted_at(None)
    """In place of `rollout.environment`."""
    options: dict[str, JsonValue] = omitted_at({})
    """The keyword arguments of a function."""
    files: list[str] = omitted_at([])
    """The files, folders and globs that a function reads."""

    @property
    def is_function(self) -> bool:
        return bool(FUNCTION.fullmatch(self.path))

    @field_validator("name")
    @classmethod
    def _name_suits_a_metric(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(rf"[\w-]{{1,{LONGEST_NAME}}}", name, re.ASCII):
            raise ValueError(f"it names a metric: use 1 to {LONGEST_NAME} letters, digits, _ and -")
        return name

    @field_validator("verifier")
    @classmethod
    def _verifier_exists(cls, name: str | None) -> str | None:
        if name in (None, *BUILT_IN_VERIFIERS) or re.fullmatch(r"\w+", name or ""):
            return name
        if not FUNCTION.fullmatch(name or ""):
            built_in = ", ".join(BUILT_IN_VERIFIERS)
            raise ValueError(f"give {built_in} or file.py:function, or one of verify.verifiers")
        return name

    @model_validator(mode="after")
    def _options_need_a_function(self) -> Self:
        if self.options and not self.is_function:
            raise ValueError("`options` are the arguments of a source that is file.py:function")
        if self.files and not self.is_function:
            raise ValueError("`files` are those that a source that is file.py:function reads")
        return self

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.row_template and self.prompt_column:
            raise ValueError("`row_template` and `prompt_column` both give the prompt: keep one")
        return self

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
        return _named_once(_SEVERAL.validate_python(value))
    if not value or not isinstance(value, str | SourceParams):
        raise ValueError("give a path, a mapping with `path`, or a list of those")
    return handler(value)


def _named_once(sources: list[str | SourceParams]) -> list[str | SourceParams]:
    names = [each.name for each in sources if isinstance(each, SourceParams) and each.name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two sources have the name {twice[0]}: rename one")
    return sources


_OneSource = Annotated[str | SourceParams, WrapValidator(_by_shape)]
_SEVERAL = TypeAdapter(list[_OneSource])
SourceSpec = Annotated[str | SourceParams | list[str | SourceParams], WrapValidator(_by_shape)]


def sources_digest(spec: SourceSpec) -> str:
    """Of how they are written, not of what they hold."""
    return digest(
        [each.model_dump(mode="json", exclude_defaults=True) for each in as_sources(spec)]
    )


def as_sources(spec: SourceSpec) -> list[SourceParams]:
    """Each source of `spec` in full. On a command line, a mapping is written `{path: ...}`."""
    if isinstance(spec, list):
        return [source for part in spec for source in as_sources(part)]
    if isinstance(spec, SourceParams):
        return [spec]
    try:
        fields = _mapping(spec) if isinstance(spec, str) else spec
        return [SourceParams.model_validate(fields)]
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join([*map(str, fault["loc"]), fault["msg"]])
        raise UserError(
            f"The source {spec!r} is not valid ({cause}). "
            f"Its keys are {', '.join(SourceParams.model_fields)}."
        ) from None


def source_weights(spec: SourceSpec) -> list[float]:
    """One for each source; none unless there are several, and one of them has a `weight`."""
    weights = [source.weight for source in as_sources(spec)]
    return [weight or 1.0 for weight in weights] if len(weights) > 1 and any(weights) else []


def _mapping(text: str) -> object:
    if not (text.startswith("{") and text.endswith("}")):
        return {"path": text}
    try:
        return YAML(typ="safe", pure=True).load(text)  # The C parser refuses a.py:f.
    except YAMLError:
        raise UserError(
            f"The source {text!r} is not a YAML mapping such as '{{path: a.csv, split: test}}'."
        ) from None


def check_set_name(name: str) -> str:
    """An eval set's name is also its file's name, on any system."""
    if name.casefold() == "train":
        raise ValueError("an eval set cannot be named `train`: choose another name")
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or len(name.encode()) > 100:
        raise ValueError(
            f"{name!r} cannot name an eval set: use at most 100 bytes, no slash and no leading dot"
        )
    return name


class Message(Section):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


class DataParams(Section):
    train: Annotated[SourceSpec, PREPARE] = "builtin:addition"
    eval: Annotated[dict[str, SourceSpec], PREPARE] = Field(default_factory=dict)
    holdout: Annotated[NonNegativeInt, PREPARE] = 32
    eval_limit: Annotated[PositiveInt | None, PREPARE] = None
    max_prompt_tokens: Annotated[PositiveInt, PREPARE] = 1024
    system_prompt: Annotated[str | None, PREPARE] = None
    examples: Annotated[list[Message], PREPARE] = Field(default_factory=list)
    prompt_template: Annotated[PromptTemplate | None, PREPARE] = None
    prefill: Annotated[str | None, PREPARE.when(lambda p: p.data.prefill)] = None
    use_chat_template: Annotated[bool, PREPARE] = True
    chat_options: Annotated[dict[str, Any], PREPARE] = Field(default_factory=dict)

    @field_validator("eval")
    @classmethod
    def _names_are_files(cls, sets: dict[str, SourceSpec]) -> dict[str, SourceSpec]:
        if len({check_set_name(name).casefold() for name in sets}) < len(sets):
            raise ValueError("two eval sets' names differ only in case: rename one")
        return sets

    @field_validator("examples")
    @classmethod
    def _examples_are_answered(cls, messages: list[Message]) -> list[Message]:
        if any(message.role == "system" for message in messages):
            raise ValueError("a system message goes in data.system_prompt")
        roles = ["user" if message.role == "tool" else message.role for message in messages]
        if roles != ["user", "assistant"] * (len(messages) // 2):
            raise ValueError("give each example as a user message and then an assistant message")
        return messages

    @model_validator(mode="after")
    def _holdout_is_one_set(self) -> Self:
        if self.sources_held_out() and HOLDOUT in map(str.casefold, self.eval):
            raise ValueError(
                f"a source's `holdout` forms the set `{HOLDOUT}`: rename that set of data.eval"
            )
        return self

    def sources_held_out(self) -> list[SourceParams]:
        """The training sources that give up some of their problems."""
        return [source for source in as_sources(self.train) if source.holdout]

    def verifiers(self, *, scored: bool = True) -> list[str]:
        """Those that sources have of their own; without `scored`, only the training sources'."""
        return [each.verifier for each in self.sources(scored=scored) if each.verifier]

    def sources(self, *, scored: bool = True) -> list[SourceParams]:
        sets = [self.train, *(self.eval.values() if scored else ())]
        return [each for spec in sets for each in as_sources(spec)]

    def pooled_holdout(self) -> int:
        """How many problems leave training as a whole: `holdout`, if there is no other eval set."""
        return 0 if self.eval or self.sources_held_out() else self.holdout

    def eval_names(self) -> list[str]:
        held_out = [HOLDOUT] if self.sources_held_out() or self.pooled_holdout() else []
        return [*held_out, *self.eval]
