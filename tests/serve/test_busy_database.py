"""Requests that race for the database of rlvr's Prefect server."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from rlvr.flows.services import busy_database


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


def test_a_lasting_503_reaches_the_client_and_other_failures_are_not_repeated(monkeypatch):
    monkeypatch.setattr(busy_database, "PAUSES", [0, 0])
    bodies = []

    async def answer(request):
        bodies.append(await request.body())
        return Response("why", int(bodies[-1]))

    app = Starlette(routes=[Route("/", answer, methods=["POST"])])
    client = TestClient(busy_database.RetryWhileBusy(app), raise_server_exceptions=False)
    busy = client.post("/", content="503")
    assert (busy.status_code, busy.text) == (503, "why")
    assert client.post("/", content="no number").status_code == 500
    assert bodies == [b"503"] * 3 + [b"no number"]
