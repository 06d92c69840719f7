"""The requests of `sparkish submit`: which server gets them, and what SIGTERM causes at each step."""

import os
import signal
import threading

import pytest
from click.testing import CliRunner

from sparkish.cli.main import main
from sparkish.cli.submission.staging import MAX_CONFIG_MAP_BYTES, StagedFiles
from tests.unit.fake_api_server import Response, serve_responses, write_kubeconfig

STAGING_OPTIONS = ("--files=model.bin", "--staging-url=stage")


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A server that stores one app, and forbids `patch`. It calls `on_request` before each response."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text("print(1)")
    (tmp_path / "model.bin").write_bytes(bytes(MAX_CONFIG_MAP_BYTES + 1))
    callback_lock = threading.Lock()

    def build_response(request):
        with callback_lock:
            server.on_request(request)
        if request.method == "PATCH":
            return Response({"kind": "Status", "message": "forbidden"}, 403)
        if request.method == "DELETE":
            server.app = None
        elif request.method == "POST" and request.path.endswith("sparkishapps") and not request.query:
            if server.app and server.app["metadata"]["name"] == request.body["metadata"].get("name"):
                return Response({"kind": "Status", "message": "already exists"}, 409)
            metadata = {"name": "generated", "uid": "1", "resourceVersion": "1"} | request.body["metadata"]
            server.app = request.body | {"metadata": metadata}
        elif request.method == "GET" and (server.app is None or "watch" in request.query):
            return Response({"kind": "Status", "message": "unavailable"}, 404 if server.app is None else 503)
        return Response(server.app or {})

    previous_handler = signal.getsignal(signal.SIGTERM)
    with serve_responses(build_response) as server:
        server.app, server.on_request = None, lambda _: None
        monkeypatch.setenv(
            "KUBECONFIG", write_kubeconfig(tmp_path / "config", server.url, user={"token": "t"})
        )
        yield server
        # A request of a daemon thread can arrive after the test, when its SIGTERM would end this process.
        with callback_lock:
            server.on_request = lambda _: None
    signal.signal(signal.SIGTERM, previous_handler)


def invoke_submit(*options):
    return CliRunner().invoke(main, ["submit", *options, "job.py"], catch_exceptions=False)


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def test_master_that_the_kubeconfig_does_not_name_gets_no_request(api):
    with serve_responses(lambda _: Response({})) as other_server:
        result = invoke_submit(f"--master=k8s://{other_server.url}")
    assert result.exit_code == 1 and "--context" in result.stderr
    assert other_server.requests == api.requests == []


def test_spark_submit_command_line_can_be_repeated(api):
    options = [f"--master=k8s://{api.url}/", "--conf=spark.kubernetes.namespace=team"]
    options += ["--conf=spark.kubernetes.submission.waitAppCompletion=false"]
    assert invoke_submit(*options).stdout.endswith("/job created\n")
    assert invoke_submit(*options).stdout.endswith("/generated created\n")
    assert api.app["metadata"]["generateName"] == "job-"
    assert all("/namespaces/team/" in request.path for request in api.requests)


def test_name_that_is_taken_just_before_the_creation_gets_a_suffix(api):
    def create_conflicting_app(request):
        if request.method == "POST" and not request.query:
            api.app = api.app or {"metadata": {"name": "job"}}

    api.on_request = create_conflicting_app
    assert invoke_submit("--deploy-mode=cluster", "--detach").stdout.endswith("/generated created\n")


def test_context_setting_selects_the_context(api):
    result = invoke_submit("--conf=spark.kubernetes.context=missing")
    assert result.exit_code == 1 and "missing" in result.stderr


def test_sigterm_during_the_upload_creates_nothing(api, monkeypatch):
    upload_files = StagedFiles.upload_files
    monkeypatch.setattr(
        StagedFiles, "upload_files", lambda *arguments: (upload_files(*arguments), send_sigterm())
    )
    result = invoke_submit(*STAGING_OPTIONS)
    assert (result.exit_code, api.app, os.listdir("stage")) == (143, None, [])
    assert "No app was created" in result.stderr


@pytest.mark.parametrize("step", ["creation", "watch"])
def test_sigterm_stops_the_app_without_the_patch_permission(api, step):
    def signal_at_step(request):
        is_creation = request.method == "POST" and not request.query
        # The signal during the deletion is a second one, which must not interrupt the cleanup.
        if request.method == "DELETE" or (is_creation if step == "creation" else "watch" in request.query):
            send_sigterm()

    api.on_request = signal_at_step
    result = invoke_submit(*STAGING_OPTIONS)
    assert (result.exit_code, api.app, os.listdir("stage")) == (143, None, [])
    assert "Received SIGTERM, and stopped job." in result.stderr
