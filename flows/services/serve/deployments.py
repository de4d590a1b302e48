"""A workspace's deployments, and the runner that starts their runs."""

import asyncio
import re
import signal
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from rlvr.flows.services.exclusive import is_idle
from rlvr.flows.services.flow_runs import KILLED, UNFINISHED, close, close_abandoned, find_runs
from rlvr.flows.services.serve.deployed import Stage, comparison, pipeline
from rlvr.flows.services.serve.saved import CRON_SLUG, UNKNOWN, Changes, own_changes, saved_options
from rlvr.flows.tracking.in_progress import under_way
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError

POLL_SECONDS = 3


def cron_schedule(expression: str) -> CronSchedule:
    try:
        return CronSchedule(cron=expression, timezone="UTC")
    except ValueError:
        raise UserError(
            f"--cron {expression!r} is not a cron expression. '0 2 * * *' is daily at 02:00 UTC."
        ) from None


class Deployments:
    """`private` says that Prefect's database holds this workspace and no other."""

    def __init__(self, root: Path, private: bool) -> None:
        self._root, self._state, self._private = root, root / ".rlvr", private
        self._ids: list[UUID] = []
        self._name = re.sub(r"[^\w.-]+", "-", root.name)
        if not private:  # a namesake elsewhere would take this workspace's runs
            self._name += f"-{digest([socket.gethostname(), str(root)])[:6]}"
        self._runner = Runner(
            self._name,
            query_seconds=POLL_SECONDS,
            prefetch_seconds=POLL_SECONDS,
            limit=1,
            pause_on_shutdown=False,
        )

    def apply(self, schedule: CronSchedule | None, promote: bool) -> None:
        """The whole pipeline, the pipeline up to each stage, and a comparison."""
        with get_client(sync_client=True) as client, own_changes(self._state) as changes:
            add = partial(self._add, client, changes)
            whole = add(pipeline, "", {"promote": False}, promote)
            self._ids = [whole]
            self._ids += [add(pipeline, f" up to {s}", {"up_to": s}) for s in get_args(Stage)]
            self._ids.append(add(comparison, "", {"variants": ["grpo", "grpo+hadw"]}))
            if schedule:
                _add_schedule(client, whole, schedule)
        self._close_abandoned_runs()

    def saved_schedules(self) -> list[str]:
        """The names of the deployments that have a schedule from the UI."""
        with get_client(sync_client=True) as client:
            return [
                each.name
                for each in map(client.read_deployment, self._ids)
                if not each.paused and any(s.active and s.slug != CRON_SLUG for s in each.schedules)
            ]

    def run(self) -> None:
        """Start runs as they fall due, one at a time, until interrupted."""
        try:
            asyncio.run(self._run())
        finally:
            self.pause()

    async def _run(self) -> None:
        running = asyncio.create_task(self._runner.start())
        while not (self._runner.started or running.done()):
            await asyncio.sleep(0.1)
        # In place of the runner's own handler, which leaves the run in progress unstopped.
        interrupted = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
        running.add_done_callback(lambda _: interrupted.set())
        while not interrupted.is_set():
            await asyncio.to_thread(close_abandoned, self._state)
            with suppress(TimeoutError):
                await asyncio.wait_for(interrupted.wait(), POLL_SECONDS)
        if not running.done():
            say("stopping")
            await self._runner.astop()
        await running

    def _add(
        self,
        client: SyncPrefectClient,
        changes: Changes,
        flow: Flow[..., Any],
        suffix: str,
        parameters: dict[str, Any],
        promote: bool = False,
    ) -> UUID:
        """`parameters` are for a new deployment. One that is there keeps what was saved on it."""
        name = self._name + suffix
        summary = (flow.description or "").partition("\n")[0]
        options: dict[str, Any] = {"parameters": parameters, "description": summary}
        with suppress(ObjectNotFound):
            there = client.read_deployment_by_name(f"{flow.name}/{name}")
            options = saved_options(there, changes.get(str(there.id), UNKNOWN))
            for schedule in there.schedules:
                if schedule.slug == CRON_SLUG:
                    client.delete_deployment_schedule(there.id, schedule.id)
        own = ["promote"] if promote and not options["parameters"].get("promote") else []
        options["parameters"] |= dict.fromkeys(own, True)
        by_module = EntrypointType.MODULE_PATH
        added = self._runner.add_flow(flow, name, entrypoint_type=by_module, **options)
        assert isinstance(added, UUID)  # it would be a coroutine inside an event loop
        changes[str(added)] = own
        return added

    def pause(self) -> None:
        """Or runs would fall due with nothing to start them. The user's own pause is told apart."""
        with get_client(sync_client=True) as client, own_changes(self._state) as changes:
            for each in self._ids:
                with suppress(ObjectNotFound):
                    if not client.read_deployment(each).paused:
                        changes.setdefault(str(each), []).append("paused")
                        client.pause_deployment(each)

    def _close_abandoned_runs(self) -> None:
        """Those that left no record: an older release's, or one that was killed as it began."""
        close_abandoned(self._state)
        ours = {} if self._private else {"deployment_id": {"any_": self._ids}}
        runs = find_runs(UNFINISHED, **ours)
        if runs and is_idle(self._root) and not under_way(self._state):
            close(runs, Crashed(message=KILLED))


def _add_schedule(client: SyncPrefectClient, deployment: UUID, schedule: CronSchedule) -> None:
    """Not beside an equal one, such as an older release made of the same option."""
    there = client.read_deployment_schedules(deployment)
    if not any(each.active and each.schedule == schedule for each in there):
        marked = DeploymentScheduleCreate(schedule=schedule, slug=CRON_SLUG)
        client.create_deployment_schedules(deployment, [marked])
