"""How this package declares a Prefect flow."""

import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Flow, flow
from prefect.runtime import flow_run

P = ParamSpec("P")
R = TypeVar("R")
TRIAL = "RLVR_COMPARISON"
"""Set for the stages of a comparison: the variant and seed that they belong to."""


def stage_flow(function: Callable[P, R]) -> Flow[P, R]:
    """Results are files, so Prefect stores none."""
    return flow(flow_run_name=readable_name, persist_result=False)(function)


def readable_name() -> str:
    """Such as `rollout 3`, `verify 3.1`, `rollout pilot` or `train (tic seed 2)`."""
    trial = os.environ.get(TRIAL)
    return f"{_step()} ({trial})" if trial else _step()


def _step() -> str:
    given = flow_run.get_parameters()
    name = str(flow_run.get_flow_name())
    if "variants" in given:
        return " vs ".join(given["variants"])
    if given.get("iteration") is not None:
        return f"{name} {given['iteration']}" + (f".{given['draw']}" if given.get("draw") else "")
    return f"{name} {given.get('policy', 'pilot' if 'iteration' in given else '')}".strip()
