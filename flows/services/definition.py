"""How this package declares a Prefect flow."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.flow_engine import run_flow
from prefect.utilities.callables import get_call_parameters

from rlvr.flows.run.record import TRIAL
from rlvr.flows.run.spec import Spec, real_workspace
from rlvr.flows.services.flow_runs import create_run, leading

P = ParamSpec("P")
R = TypeVar("R")


class StageFlow(Flow[P, R]):
    """Its run is made here, since Prefect would find no parent in another process."""

    def __call__(self, *given: Any, **named: Any) -> Any:
        parameters = get_call_parameters(self.fn, given, named)
        plain = _plain(parameters)  # Prefect would otherwise walk through a loaded model
        with get_client(sync_client=True) as client:
            run = create_run(
                client, self, _name(self.name, plain), self.serialize_parameters(plain)
            )
        if FlowRunContext.get():
            return run_flow(self, run, parameters)

        @wraps(self.fn)
        def led(*given: Any, **named: Any) -> Any:
            # Inside the flow, because Prefect puts in its own handler of SIGTERM around it.
            with leading(run, real_workspace(plain.get("workspace", Path.cwd())) / ".rlvr"):
                return self.fn(*given, **named)

        return run_flow(stage_flow(led), run, parameters)


def stage_flow(function: Callable[P, R]) -> Flow[P, R]:
    """Results are files, so Prefect stores none."""
    return StageFlow(function, persist_result=False, validate_parameters=False)


def _name(flow: str, given: dict[str, Any]) -> str:
    """Such as `rollout 3`, `verify 3.1`, `rollout pilot` or `train (tic seed 2)`."""
    trial = os.environ.get(TRIAL)
    return f"{_step(flow, given)} ({trial})" if trial else _step(flow, given)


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


def _step(name: str, given: dict[str, Any]) -> str:
    if "variants" in given:
        return " vs ".join(given["variants"])
    if given.get("iteration") is not None:
        return f"{name} {given['iteration']}" + (f".{given['draw']}" if given.get("draw") else "")
    return f"{name} {given.get('policy', 'pilot' if 'iteration' in given else '')}".strip()
