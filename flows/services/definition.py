"""How this package declares a Prefect flow."""

import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.runtime import flow_run

from rlvr.flows.run.record import TRIAL
from rlvr.flows.run.spec import Spec

P = ParamSpec("P")
R = TypeVar("R")


class StageFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect records names and numbers. It would otherwise walk through a loaded model."""
        return super().serialize_parameters(_plain(parameters))


def stage_flow(function: Callable[P, R]) -> Flow[P, R]:
    """Results are files, so Prefect stores none."""
    return StageFlow(
        function, flow_run_name=readable_name, persist_result=False, validate_parameters=False
    )


def readable_name() -> str:
    """Such as `rollout 3`, `verify 3.1`, `rollout pilot` or `train (tic seed 2)`."""
    trial = os.environ.get(TRIAL)
    return f"{_step()} ({trial})" if trial else _step()


def _plain(parameters: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {
        k: v for k, v in parameters.items() if isinstance(v, str | int | list | os.PathLike)
    }
    for value in parameters.values():
        if isinstance(spec := getattr(value, "spec", value), Spec):
            plain["workspace"] = spec.root
    if files := parameters.get("files"):
        plain["iteration"] = None if files.is_pilot else files.iteration
    return plain


def _step() -> str:
    given = _plain(flow_run.get_parameters())
    name = str(flow_run.get_flow_name())
    if "variants" in given:
        return " vs ".join(given["variants"])
    if given.get("iteration") is not None:
        return f"{name} {given['iteration']}" + (f".{given['draw']}" if given.get("draw") else "")
    return f"{name} {given.get('policy', 'pilot' if 'iteration' in given else '')}".strip()
