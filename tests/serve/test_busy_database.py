"""Requests that race for the database of rlvr's Prefect server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prefect.server.database.configurations import AioSqliteConfiguration
from sqlalchemy import event, text
from sqlalchemy.exc import OperationalError

from rlvr.flows.services.prefect_process import begin_immediately


@pytest.mark.slow
def test_runs_that_are_started_at_once_are_all_accepted_and_stored_once(prefect):
    names = [f"racing {number}" for number in range(24)]
    with httpx.Client(base_url=prefect, trust_env=False, timeout=60) as api:
        flow = api.post("/flows/", json={"name": "racing"}).json()["id"]
        settings = {"name": "racing", "flow_id": flow, "enforce_parameter_schema": False}
        deployment = api.post("/deployments/", json=settings).json()["id"]

        def start(name):
            return api.post(f"/deployments/{deployment}/create_flow_run", json={"name": name})

        try:
            with ThreadPoolExecutor(2) as pool:
                statuses = {answer.status_code for answer in pool.map(start, names)}
            runs = api.post("/flow_runs/filter", json={"flows": {"id": {"any_": [flow]}}}).json()
        finally:
            api.delete(f"/flows/{flow}")
    assert statuses == {201}
    assert sorted(run["name"] for run in runs) == sorted(names)


async def count_in_two_transactions(file, listener):
    """Each reads the count, lets the other run, and writes it back one higher."""
    database = AioSqliteConfiguration(f"sqlite+aiosqlite:///{file}")
    engine = await database.engine()
    if listener:
        event.listen(engine.sync_engine, "before_cursor_execute", listener, retval=True, named=True)

    async def increment():
        async with await database.session(engine) as session, database.begin_transaction(session):
            count = await session.scalar(text("PRAGMA user_version")) + 1
            await asyncio.sleep(0.5)
            await session.execute(text(f"PRAGMA user_version = {count}"))
        return count

    await increment()  # creates the file
    try:
        return await asyncio.gather(increment(), increment(), return_exceptions=True)
    finally:
        await engine.dispose()


def test_transactions_that_read_and_then_write_take_turns(tmp_path):
    counts = asyncio.run(count_in_two_transactions(tmp_path / "db", begin_immediately))
    assert set(counts) == {2, 3}


def test_prefect_alone_still_loses_one_of_them(tmp_path):
    """When this fails, `begin_immediately` can go."""
    counts = asyncio.run(count_in_two_transactions(tmp_path / "db", None))
    assert {type(each) for each in counts} == {int, OperationalError}
