"""The tree of a pipeline's flow runs, which spans processes: growing it, and ending it truthfully.

Prefect takes any stop for a crash, and never learns of a kill.
"""

import signal
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, State, Task
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.exceptions import Abort
from prefect.states import Cancelled, Crashed, Pending, Suspended

from rlvr.flows.services.environment import variables
from rlvr.flows.services.lifetime import GRACE_SECONDS, interrupting
from rlvr.flows.tracking.in_progress import abandoned, in_progress
from rlvr.flows.tracking.mlflow_runs import end_killed_run
from rlvr.flows.tracking.prefect_artifacts import LEADING_RUNS, leading_runs

UNFINISHED = ("PENDING", "RUNNING", "CANCELLING")
STOPPED = "It was stopped. The next run resumes it."
KILLED = "Its process was killed. The next run resumes it."


class Stopped(Abort, KeyboardInterrupt):
    """A signal's interrupt. As an `Abort`, it passes through Prefect, which sets no state."""

    state: State[Any] | None = None


def create_run(
    client: SyncPrefectClient, flow: Flow[..., Any], name: str, parameters: dict[str, Any]
) -> FlowRun:
    """As a child of the flow run in progress, whether that is in this process or one above it."""
    context, link = FlowRunContext.get(), None
    parents = [context.flow_run.id] if context and context.flow_run else leading_runs()
    if parents:  # Prefect links a subflow to its parent through a task run
        task = Task(flow.fn, name=flow.name)
        link = client.create_task_run(task, parents[-1], uuid.uuid4().hex, name=name).id
    state: State[None] = Pending()
    return client.create_flow_run(flow, name, parameters, state=state, parent_task_run_id=link)


@contextmanager
def leading(run: FlowRun, state: Path) -> Iterator[None]:
    """Around a process's outermost flow. However it ends, no flow run below it is left running."""
    close_abandoned(state)
    ids = " ".join(map(str, [*leading_runs(), run.id]))
    # A deployment's run is told to stop more than once, and has to see its stage out.
    patience = 2 * GRACE_SECONDS if run.deployment_id else 3
    with in_progress(state, flow_run=str(run.id)), variables({LEADING_RUNS: ids}):
        try:
            with interrupting(Stopped, patience):
                yield
        except Stopped as stop:
            with suppress(Exception):  # the server may be what has gone
                stop.state = _close_stopped(run, is_asked=signal.SIGINT in stop.args)
            raise
        finally:
            close_abandoned(state)


def close_abandoned(state: Path) -> None:
    """End the runs whose process was killed, in Prefect and MLflow. An outage only delays that."""
    for record, facts in abandoned(state).items():
        with suppress(Exception):
            if "flow_run" in facts:
                close_tree(UUID(facts["flow_run"]), Crashed(message=KILLED))
            if "mlflow_run" in facts:
                end_killed_run(state, facts["mlflow_run"])
            record.unlink()


def close_tree(run: UUID, ending: State[Any]) -> None:
    """That run and all below it, if they are unfinished."""
    close([*below(run, UNFINISHED), *find_runs(UNFINISHED, id={"any_": [run]})], ending)


def close(runs: Collection[FlowRun], ending: State[Any]) -> None:
    with get_client(sync_client=True) as client:
        for run in runs:
            client.set_flow_run_state(run.id, ending, force=True)


def below(run: UUID, states: Collection[str]) -> list[FlowRun]:
    """Its descendants by way of runs in those states, the deepest first."""
    children = find_runs(states, parent_flow_run_id={"any_": [run]})
    return [each for child in children for each in [*below(child.id, states), child]]


def find_runs(states: Collection[str], **conditions: Any) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"state": {"type": {"any_": list(states)}}, **conditions})
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=wanted)


def _close_stopped(run: FlowRun, is_asked: bool) -> State[Any] | None:
    """SIGTERM is a crash, as in pre-emption, except that Prefect's runner cancels with it."""
    ending: State[None] = Crashed(message="Its process was terminated. The next run resumes it.")
    if is_asked or run.deployment_id:
        ending = Cancelled(message=STOPPED)
    close_tree(run.id, ending)
    with get_client(sync_client=True) as client:
        now = client.read_flow_run(run.id).state
        if now and now.is_paused() and run.deployment_id and not now.state_details.pause_reschedule:
            # Its process ends, so resuming has to start another.
            client.set_flow_run_state(run.id, Suspended(), force=True)
    return now
