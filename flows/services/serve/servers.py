"""Starting the servers, saying where they are, and keeping them up."""

import getpass
import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rlvr.flows.services.prefect_server import OWN_SERVER, prefect_client, prefect_server
from rlvr.flows.services.serve.mlflow_ui import mlflow_ui
from rlvr.flows.tracking.addresses import serve_record
from rlvr.flows.tracking.in_progress import live_record
from rlvr.flows.tracking.mlflow_runs import (
    connect,
    first_line,
    page_url,
    tracking_server,
    without_login,
)
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.errors import UserError
from rlvr.stages.params.load import load_params


def serve_workspace(
    root: Path, host: str, port: int, mlflow_port: int, cron: str | None, promote: bool
) -> None:
    """Until interrupted. A server that the environment names is used, and not started."""
    params = load_params(root / "params.yaml")
    state = root / ".rlvr"
    private = "PREFECT_HOME" not in os.environ and not os.environ.get("PREFECT_API_URL")
    os.environ.setdefault("PREFECT_HOME", str(state / "prefect"))  # read when Prefect is imported
    Path(os.environ["PREFECT_HOME"]).mkdir(parents=True, exist_ok=True)
    from rlvr.flows.services.serve.deployments import Deployments, cron_schedule

    schedule = cron_schedule(cron) if cron else None
    with _only_one(state), _servers(state, host, port, mlflow_port) as (addresses, ports):
        deployments = Deployments(root, private)
        deployments.apply(schedule, promote)
        say(f"Prefect  {addresses['prefect']}\nMLflow   {addresses['mlflow']}")
        _lead_to_mlflow(state, params.data.eval_names())
        if cron:
            say(f"The pipeline runs at {cron!r}, in UTC.")
        if saved := deployments.saved_schedules():
            say(f"Schedules that are saved in Prefect go on, for: {', '.join(saved)}.")
        elif not cron:
            say("No schedule: add one in Prefect's UI, or see --cron.")
        if ports:
            explain_access(host, ports)
        say("Serving until Ctrl-C.")
        deployments.run()


def _lead_to_mlflow(state: Path, eval_sets: list[str]) -> None:
    from rlvr.flows.services.serve.links import mend_links
    from rlvr.flows.tracking.runs_view import runs_view_page, save_runs_view

    try:
        client, experiment = connect(state)
        save_runs_view(client, experiment, eval_sets)
        say(f"Its training runs: {page_url(state, runs_view_page(experiment))}")
        mend_links(state)
    except Exception as error:
        warn(f"Links to MLflow may not work ({first_line(error)}).")


def explain_access(host: str, ports: list[int]) -> None:
    if _is_loopback(host):
        say("There is no login: anyone with an account on this machine can start runs as you.")
    else:
        warn(
            f"There is no login: anyone who can reach {host} can read your results and run code "
            "as you. The default host and an SSH tunnel are safer."
        )
    tunnels = " ".join(f"-L {port}:{_reachable(host)}:{port}" for port in ports)
    say(f"From another machine: ssh -N {tunnels} {_user()}@{socket.gethostname()}")


@contextmanager
def _servers(
    state: Path, host: str, port: int, mlflow_port: int
) -> Iterator[tuple[dict[str, str], list[int]]]:
    """Once both answer, yields their addresses, and the ports of those that were started here."""
    named_api, named_mlflow = os.environ.get("PREFECT_API_URL"), tracking_server()
    ports, public = [], None
    with ExitStack() as stack:
        if named_api:
            prefect = without_login(named_api).rstrip("/").removesuffix("/api")
        else:
            public = stack.enter_context(_listen(host, port, "--port"))
            ports.append(public.getsockname()[1])
            prefect = f"http://{_reachable(host)}:{ports[-1]}"
        if not named_mlflow:
            with _listen(host, mlflow_port, "--mlflow-port") as probe:
                ports.append(probe.getsockname()[1])
        mlflow = named_mlflow or f"http://{_reachable(host)}:{ports[-1]}"
        addresses = {"prefect": prefect, "mlflow": mlflow}
        say("starting")
        stack.enter_context(prefect_server(state, public))
        if public:
            addresses |= {"api": os.environ["PREFECT_API_URL"], "log": os.environ[OWN_SERVER]}
            addresses["host"] = socket.gethostname()
        stack.enter_context(live_record(serve_record(state), addresses))
        if not named_mlflow:
            stack.enter_context(mlflow_ui(state, host, ports[-1], mlflow))
        stack.enter_context(prefect_client())
        yield addresses, ports


def _only_one(state: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(state / "serve.lock", fallback_to_soft=False).acquire(blocking=False)
    except Timeout:
        raise UserError("`rlvr serve` is running already for this workspace.") from None


def _listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {host}, port {port}: {cause}. Change {option} or --host."
        ) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _reachable(host: str) -> str:
    """As a URL or `ssh -L` spells it. "Every address" is no address to connect to."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "USER"
