"""`sparkish submit`, `status`, `logs` and `ui` against a fake API server whose apps fail at once."""

import http.server
import json
import os
import threading
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from sparkish.cli.kube.terminal import Terminal
from sparkish.cli.main import main
from tests.unit.cli.fake_cluster import serve_api

FAILED_STATUS = {
    "state": "Failed",
    "driverPod": "driver",
    "conditions": [{"type": "Finished", "status": "True", "reason": "DriverFailed", "message": "a\x1bb"}],
    "tasks": {"total": 8, "succeeded": 2},
}
DRIVER_POD = {
    "metadata": {},
    "status": {"containerStatuses": [{"name": "driver", "state": {"terminated": {"exitCode": 7}}}]},
}
DRIVER_LOG = b"2030-01-01T00:00:00.000000001Z out\n2030-01-01T00:00:00.000000002Z \x1ferr\n"
WARNING_EVENT = {"metadata": {"creationTimestamp": ""}, "reason": "ExecutorLost", "message": "evicted"}


class FakeApiServer(http.server.ThreadingHTTPServer):
    """Stores one app. `responses` overrides the `(status, body)` for a `(method, path)` in the namespace."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeApiHandler)
        self.app = None
        self.config_map = None
        self.writes = []
        self.watches_released = threading.Event()
        self.responses = {
            ("GET", "pods"): (200, {"items": []}),
            ("GET", "pods/driver"): (200, DRIVER_POD),
            ("GET", "pods/driver/log"): (200, DRIVER_LOG),
            ("GET", "events"): (200, {"items": [WARNING_EVENT]}),
        }

    def build_response(self, method, path, query, body):
        is_dry_run = "dryRun=All" in query
        if method != "GET":
            self.writes.append(f"{method} {path}{' (dry run)' * is_dry_run}")
        if response := self.responses.get((method, path)):
            return response
        if "watch=true" in query:
            self.watches_released.wait()
            return 403, {"message": "the test has ended"}
        if (method, path) == ("POST", "configmaps"):
            self.config_map = body
            return 201, body
        if method == "POST":
            if self.app:
                return 409, {"message": "exists"}
            if not is_dry_run:
                self.app = body | {"metadata": body["metadata"] | {"uid": "uid"}, "status": FAILED_STATUS}
            return 201, self.app or body
        app = self.app
        if method == "DELETE":
            self.app = None
        return (200, app) if app else (404, {"message": "not found"})


class FakeApiHandler(http.server.BaseHTTPRequestHandler):
    server: FakeApiServer

    def handle_api_request(self):
        url = urlsplit(self.path)
        request_body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = url.path.partition("/namespaces/default/")[2]
        status, body = self.server.build_response(self.command, path, url.query, request_body)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = handle_api_request

    def log_message(self, format, *args):
        """Keep the access log out of the command's captured stderr."""


@pytest.fixture
def api_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text("print(1)")
    with serve_api(FakeApiServer(), tmp_path / "config") as server:
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield server
        server.watches_released.set()


def invoke_sparkish(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_submit_creates_an_owned_config_map_and_exits_with_the_drivers_exit_code(api_server):
    result = invoke_sparkish("submit", "job.py")

    assert (result.stdout, result.exit_code) == ("out\n", 7)
    assert "\nerr\njob failed. DriverFailed: a\\x1bb\n" in result.stderr
    assert api_server.writes == ["POST sparkishapps (dry run)", "POST sparkishapps", "POST configmaps"]
    assert [owner["uid"] for owner in api_server.config_map["metadata"]["ownerReferences"]] == ["uid"]


def test_app_is_deleted_if_its_config_map_is_rejected(api_server):
    api_server.responses["POST", "configmaps"] = 403, {"message": "exceeded quota"}
    result = invoke_sparkish("submit", "job.py")
    assert (result.stderr, api_server.app) == ("Files to upload: job.py.\nError: exceeded quota\n", None)


def test_replace_deletes_the_previous_app_and_its_staged_files(api_server, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(701 << 10))
    arguments = ("--detach", "--files=data", f"--staging-url={(tmp_path / 'staging').as_uri()}", "job.py")
    invoke_sparkish("submit", *arguments)
    (old_directory,) = (tmp_path / "staging").iterdir()
    assert "--replace" in invoke_sparkish("submit", *arguments).stderr

    result = invoke_sparkish("submit", "--replace", *arguments)

    (new_directory,) = (tmp_path / "staging").iterdir()
    assert new_directory != old_directory and new_directory.name in result.stderr
    assert api_server.writes[-2:] == ["DELETE sparkishapps/job", "POST sparkishapps"]


def test_status_logs_and_ui_describe_a_finished_app(api_server):
    invoke_sparkish("submit", "--detach", "job.py")

    status = invoke_sparkish("status", "job").stdout
    for text in ("State:     Failed", "DriverFailed: a\\x1bb", "2 of 8 done", "ExecutorLost: evicted"):
        assert text in status
    logs = invoke_sparkish("logs", "job")
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert "job has finished" in invoke_sparkish("ui", "job").stderr


def test_status_and_progress_bar_show_the_queue_position(api_server, capsys, monkeypatch):
    status = {"state": "Pending", "queue": {"position": 3, "waitingFor": "NodeCapacity"}}
    api_server.app = {"metadata": {"name": "job", "uid": "uid"}, "status": status}
    assert "Queue:     position 3, waiting for node capacity\n" in invoke_sparkish("status", "job").stdout

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    Terminal().show_progress(status)
    assert "Pending, queue position 3, waiting for node capacity" in capsys.readouterr().err


def test_missing_crd_is_reported_with_advice(api_server):
    api_server.responses["POST", "sparkishapps"] = 404, b"404 page not found"
    assert "Install the Sparkish chart" in invoke_sparkish("submit", "job.py").stderr
