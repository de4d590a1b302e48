"""A workspace's deployments, and the runner that starts their runs."""

import asyncio
import re
import signal
import socket
from pathlib import Path
from typing import Any, get_args
from uuid import UUID

from prefect import Flow, State
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from rlvr.flows.services.exclusive import is_idle
from rlvr.flows.services.serve.deployed import Stage, comparison, pipeline
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError

POLL_SECONDS = 3


def cron_schedule(expression: str) -> Schedule:
    try:
        return Cron(expression, timezone="UTC")
    except ValueError:
        raise UserError(
            f"--cron {expression!r} is not a cron expression. '0 2 * * *' is daily at 02:00 UTC."
        ) from None


class Deployments:
    """`private` says that Prefect's database holds this workspace and no other."""

    def __init__(self, root: Path, private: bool) -> None:
        self._root, self._private = root, private
        self._name = re.sub(r"[^\w.-]+", "-", root.name)
        if not private:  # a namesake elsewhere would take this workspace's runs
            self._name += f"-{digest([socket.gethostname(), str(root)])[:6]}"
        self._runner = Runner(
            self._name, query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=1
        )

    def apply(self, schedule: Schedule | None, promote: bool) -> None:
        """The whole pipeline, the pipeline up to each stage, and a comparison."""
        ids = [self._add(pipeline, "", {"promote": promote}, schedule)]
        ids += [self._add(pipeline, f" up to {each}", {"up_to": each}) for each in get_args(Stage)]
        ids.append(self._add(comparison, "", {"variants": ["grpo", "grpo+hadw"]}))
        self._close_abandoned_runs(ids)

    def run(self) -> None:
        """Start runs as they fall due, one at a time, until interrupted."""
        asyncio.run(self._run())

    async def _run(self) -> None:
        running = asyncio.create_task(self._runner.start())
        while not (self._runner.started or running.done()):
            await asyncio.sleep(0.1)
        # In place of the runner's own handler, which leaves the run in progress unstopped.
        interrupted = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
        running.add_done_callback(lambda _: interrupted.set())
        await interrupted.wait()
        if not running.done():
            say("stopping")
            await self._runner.astop()
        await running

    def _add(
        self,
        flow: Flow[..., None],
        suffix: str,
        parameters: dict[str, Any],
        schedule: Schedule | None = None,
    ) -> UUID:
        added = self._runner.add_flow(
            flow,
            self._name + suffix,
            schedules=[schedule] if schedule else [],
            parameters=parameters,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        assert isinstance(added, UUID)  # it would be a coroutine inside an event loop
        return added

    def _close_abandoned_runs(self, deployments: list[UUID]) -> None:
        """A run that was killed with everything around it would show as running for ever."""
        wanted: dict[str, Any] = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
        if not self._private:
            wanted["deployment_id"] = {"any_": deployments}
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))
            for run in runs if runs and is_idle(self._root) else ():
                state: State[None] = Crashed(
                    message="Its process was gone when `rlvr serve` started."
                )
                client.set_flow_run_state(run.id, state, force=True)
