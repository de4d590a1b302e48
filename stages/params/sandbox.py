"""The `verify.sandbox` section: how model-written programs are run."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlvr.stages.params.section import Section


class SandboxParams(Section):
    launcher: Literal["auto", "landlock", "bubblewrap", "docker", "podman", "unconfined"] = "auto"
    image: str = Field("docker.io/library/python:3.11-slim", pattern=r"^\w\S*$")
    timeout: PositiveFloat = 10.0
    memory_mb: int = Field(1024, ge=128)
    float_tolerance: NonNegativeFloat = 0.0
    partial_credit: bool = False
