"""A Prefect server that can store nothing more, as on a full disk."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.workspaces import command

SEND = """
from rlvr.flows.services.prefect_server import prefect_client
from prefect.logging.handlers import APILogWorker

with prefect_client():
    APILogWorker.instance().send({"message": "iteration 5"})
"""


@pytest.fixture
def failing_server():
    """Its address, and the paths that it has refused."""
    refused = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_health = self.path == "/api/health"
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if not is_health:
                refused.append(self.path)
            self.send_response(200 if is_health else 500)
            self.end_headers()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/api", refused
        server.shutdown()


@pytest.mark.slow
def test_logs_that_it_refuses_leave_the_terminal_to_the_error(failing_server, tmp_path):
    url, refused = failing_server
    variables = {"PREFECT_API_URL": url, "PREFECT_HOME": str(tmp_path), "RLVR_PREFECT_LOG": "log"}
    variables["PREFECT_CLIENT_CSRF_SUPPORT_ENABLED"] = "false"
    result = command(tmp_path, sys.executable, "-c", SEND, **variables)
    assert "/api/logs/" in refused
    assert result.stdout == ""
