"""Pointing the links in Prefect's artifacts at MLflow's present address."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort

from rlvr.flows.tracking.mlflow_runs import connect, find_run, run_url
from rlvr.flows.tracking.prefect_artifacts import with_link

KEYS = ["training", "pipeline", "comparison"]
LINK = re.compile(r"\n\n\[This run in MLflow\]\(\S+/#/experiments/(\w+)/runs/(\w+)\S*\)\Z")
PAGE = 200


def mend_links(state: Path) -> None:
    """Only those to runs that this MLflow has: a shared Prefect has other workspaces' too."""
    mlflow, _ = connect(state)
    is_ours = cache(lambda run_id: find_run(mlflow, run_id) is not None)
    with get_client(sync_client=True) as client:
        for artifact in _artifacts(client):
            text = str(artifact.data)
            if found := LINK.search(text):
                mended = with_link(text[: found.start()], run_url(state, found[1], found[2]))
                if mended != text and is_ours(found[2]):
                    client.update_artifact(artifact.id, ArtifactUpdate(data=mended))


def _artifacts(client: SyncPrefectClient) -> Iterator[Artifact]:
    wanted = ArtifactFilter.model_validate({"key": {"any_": KEYS}})
    for offset in count(0, PAGE):
        page = client.read_artifacts(
            artifact_filter=wanted, sort=ArtifactSort.ID_DESC, limit=PAGE, offset=offset
        )
        yield from page
        if len(page) < PAGE:
            return
