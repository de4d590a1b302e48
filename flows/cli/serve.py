"""`rlvr serve`."""

from contextlib import suppress

import click

from rlvr.flows.cli.running import writable_workspace
from rlvr.flows.tracking.addresses import MLFLOW_PORT, PREFECT_PORT

PORT = click.IntRange(0, 65535)


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address that both servers listen on.")
@click.option("--port", type=PORT, default=PREFECT_PORT, help="Prefect's; 0 takes a free one.")
@click.option("--mlflow-port", type=PORT, default=MLFLOW_PORT, help="MLflow's; 0 takes a free one.")
@click.option("--cron", help="Run the pipeline on this schedule, in UTC, such as '0 2 * * *'.")
@click.option(
    "--promote",
    is_flag=True,
    help="When the training data has changed, go on from the last policy.",
)
def serve(host: str, port: int, mlflow_port: int, cron: str | None, promote: bool) -> None:
    """Serve Prefect's UI and deployments, and MLflow's UI, for this workspace."""
    from rlvr.flows.services.serve.servers import serve_workspace

    with suppress(KeyboardInterrupt):  # the way to end it
        serve_workspace(writable_workspace(), host, port, mlflow_port, cron, promote)
