"""`sparkish logs` when responses are cut, the log is rotated, or the pod is replaced or deleted."""

import json
import threading
from queue import SimpleQueue

import pytest
from click.testing import CliRunner

from sparkish.cli.kube import log_stream, watch
from sparkish.cli.main import main
from sparkish.controller.types.archived_log import ArchivedLog
from sparkish.util.backoff import Backoff
from tests.unit.fake_api_server import Response, serve_responses, write_kubeconfig

# Lines 1 and 2 have equal timestamps and text, and line 4 is older than line 3, by a second's boundary.
ENTRIES = [
    b"2030-01-01T00:00:01.000000000Z zero\n",
    b"2030-01-01T00:00:09.000000000Z same\n",
    b"2030-01-01T00:00:09.000000000Z same\n",
    b"2030-01-01T00:00:10.000000001Z three\n",
    b"2030-01-01T00:00:09.999999999Z four\n",
    b"2030-01-01T00:00:20.000000000Z five\n",
    b"2030-01-01T00:00:21.000000000Z no newline",
]
LOG = b"".join(ENTRIES)
OUTPUT = "zero\nsame\nsame\nthree\nfour\nfive\nno newline"
NOT_FOUND = Response({"message": "not found"}, 404)
FORBIDDEN = Response({"message": "forbidden"}, 403)
NODE_DOWN = Response({"message": "dial tcp: no route to host"}, 500)


def build_app(state, pod_name="pod", version=1):
    condition_types = ("DriverReady",) if state == "Running" else ("Finished", state)
    conditions = [{"type": name, "status": "True", "reason": state} for name in condition_types]
    attempt = {"number": 1, "driverAddress": "address"}
    return {
        "metadata": {"name": "app", "uid": "uid", "resourceVersion": str(version)},
        "status": {"driverPod": pod_name, "attempt": attempt, "conditions": conditions},
    }


def encode_event(event_type, kube_object):
    return json.dumps({"type": event_type, "object": kube_object}).encode() + b"\n"


class FakeCluster:
    """Serves one app and the log of its pod. Each of `log_faults` answers one log request, in order."""

    def __init__(self):
        self.app = build_app("Running")
        self.entries = ENTRIES
        self.log_faults = []
        # If set, the response to every log request after `log_faults`.
        self.log_error = None
        self.archive_response = NOT_FOUND
        self.watch_bodies = SimpleQueue()
        self.test_ended = threading.Event()

    def finish_app(self):
        self.watch_bodies.put(encode_event("MODIFIED", build_app("Complete")))

    def set_archive(self, content, is_truncated=False, pod_name="pod", exit_code=0):
        self.archive_response = Response(ArchivedLog(pod_name, content, is_truncated, exit_code).encode())

    def iter_then_stall(self, chunk):
        yield chunk
        self.test_ended.wait()

    def build_response(self, request):
        if self.test_ended.is_set():
            return Response({"message": "the test has ended"}, 403)
        if request.path.endswith("/pods/pod/log"):
            return self.build_log_response(request.query)
        if "watch" in request.query:
            return Response(self.watch_bodies.get())
        if request.path.endswith("/configmaps/app-uid-1-log"):
            return self.archive_response
        return Response(self.app) if self.app and request.path.endswith("/sparkishapps/app") else NOT_FOUND

    def build_log_response(self, query):
        if "tailLines" in query:
            return Response(self.entries[-1])
        if self.log_faults:
            return self.log_faults.pop(0)()
        since_time = query.get("sinceTime", "").removesuffix("Z").encode()
        return self.log_error or Response([entry for entry in self.entries if entry >= since_time])


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name in ("_KUBELET_LAG_SECONDS", "_RETRY_INTERVAL_SECONDS"):
        monkeypatch.setattr(log_stream, name, 0.05)
    monkeypatch.setattr(log_stream, "_RECONNECT_BACKOFF", Backoff(0.01, 0.01))
    monkeypatch.setattr(watch, "_RETRY_INTERVAL_SECONDS", 0.01)
    cluster = FakeCluster()
    with serve_responses(cluster.build_response) as server:
        cluster.requests = server.requests
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "config", server.url))
        yield cluster
        cluster.test_ended.set()
        cluster.watch_bodies.put(b"")


@pytest.fixture
def short_idle_check(monkeypatch):
    monkeypatch.setattr(log_stream, "_IDLE_CHECK_SECONDS", 0.05)


def invoke_logs(*flags):
    return CliRunner().invoke(main, ["logs", *flags, "app"], catch_exceptions=False)


def follow_log(cluster, first_body, *later_faults):
    """Run `logs -f`. The app completes while the first log response, `first_body`, is being sent."""

    def send_first_response():
        cluster.finish_app()
        return Response(first_body)

    cluster.log_faults = [send_first_response, *later_faults]
    return invoke_logs("-f")


def iter_then_disconnect(chunk):
    yield chunk
    raise ConnectionError


@pytest.mark.parametrize("cut", ["clean", "disconnect", "stall"])
@pytest.mark.parametrize("byte_count", [0, 10, 72, 108, 145, 180, len(LOG) - 3])
def test_cut_stream_resumes_without_a_lost_or_repeated_line(cluster, short_idle_check, cut, byte_count):
    build_body = {"clean": bytes, "disconnect": iter_then_disconnect, "stall": cluster.iter_then_stall}[cut]
    result = follow_log(cluster, build_body(LOG[:byte_count]))
    assert (result.stdout, result.exit_code) == (OUTPUT, 0), result.stderr


def test_stream_that_fills_the_buffer_is_complete(cluster, monkeypatch):
    monkeypatch.setattr(log_stream, "_MAX_BUFFERED_ENTRY_COUNT", 1)
    cluster.log_error = NOT_FOUND
    assert follow_log(cluster, LOG).stdout == OUTPUT


def test_stalled_stream_resumes_while_the_app_runs(cluster, short_idle_check):
    def finish_app_at_reconnection():
        cluster.finish_app()
        return Response(ENTRIES[:6])

    cluster.entries = ENTRIES[:6]
    cluster.log_faults = [lambda: Response(cluster.iter_then_stall(ENTRIES[0])), finish_app_at_reconnection]
    assert invoke_logs("-f").stdout == OUTPUT.removesuffix("no newline")


def test_log_of_a_finished_app_is_complete_although_responses_end_early(cluster):
    cluster.app = build_app("Complete")
    cluster.log_faults = [lambda: Response(LOG[:145]), lambda: Response(b""), lambda: Response(LOG[:-3])]
    assert invoke_logs().stdout == OUTPUT
    assert cluster.requests[2].query["sinceTime"] == "2030-01-01T00:00:08Z"


def test_resumed_response_may_start_inside_a_long_line(cluster):
    cluster.entries = [b"the end of a long line\n", *ENTRIES[1:]]
    assert follow_log(cluster, LOG[:108]).stdout == OUTPUT


@pytest.mark.parametrize("remaining_count", [2, 0])
def test_rotation_during_an_interruption_is_reported(cluster, monkeypatch, remaining_count):
    if not remaining_count:
        monkeypatch.setattr(log_stream, "_READ_TIMEOUT_SECONDS", 0.2)
    cluster.entries = ENTRIES[len(ENTRIES) - remaining_count :]
    result = follow_log(cluster, iter_then_disconnect(ENTRIES[0]))
    assert (result.stdout, result.exit_code) == ("zero\n" + "five\nno newline" * bool(remaining_count), 0)
    assert "part of its output may be missing" in result.stderr


@pytest.mark.parametrize("log_error", [NOT_FOUND, NODE_DOWN])
@pytest.mark.parametrize("archive_start", [0, 20])
def test_follow_continues_in_the_archive(cluster, log_error, archive_start):
    cluster.log_error = log_error
    cluster.set_archive(LOG[archive_start:], is_truncated=archive_start > 0)
    result = follow_log(cluster, LOG[:80])
    assert (result.stdout, result.stderr, result.exit_code) == (OUTPUT, "app is complete.\n", 0)


def test_lines_between_the_stream_and_a_truncated_archive_are_reported_as_missing(cluster):
    cluster.log_error = NOT_FOUND
    cluster.set_archive(LOG[170:], is_truncated=True)
    result = follow_log(cluster, ENTRIES[0])
    assert (result.stdout, result.exit_code) == ("zero\nfive\nno newline", 0)
    assert "Lines may be missing here" in result.stderr


@pytest.mark.parametrize("log_error", [NOT_FOUND, NODE_DOWN, FORBIDDEN])
def test_complete_app_with_an_unreadable_log_exits_with_zero_and_a_warning(cluster, log_error):
    cluster.log_error = log_error
    cluster.set_archive(LOG, pod_name="replaced-pod")
    result = follow_log(cluster, iter_then_disconnect(ENTRIES[0]))
    assert (result.stdout, result.exit_code) == ("zero\n", 0)
    assert log_error.body["message"] in result.stderr
    assert result.stderr.endswith("app is complete, but part of its output may be missing.\n")


def test_role_without_access_to_the_archive_gets_both_causes(cluster):
    cluster.app, cluster.log_error, cluster.archive_response = build_app("Complete"), NOT_FOUND, FORBIDDEN
    result = invoke_logs("-f")
    assert result.exit_code == 0
    assert "not found. Its archive is also unreadable: forbidden" in result.stderr


def test_logs_of_a_deleted_pod_says_that_its_archive_is_truncated(cluster):
    cluster.app, cluster.log_error = build_app("Complete"), NOT_FOUND
    cluster.set_archive(b"".join([b"ur\n", *ENTRIES[5:]]), is_truncated=True)
    result = invoke_logs()
    assert (result.stdout, result.exit_code) == ("five\nno newline", 0)
    assert result.stderr.endswith("its archive has only its end:\n...ur\n")


def test_exit_code_of_a_deleted_app_comes_from_its_last_status(cluster):
    failed_app = build_app("Failed")
    failed_app["status"]["attempt"]["exitCode"] = 7
    cluster.watch_bodies.put(encode_event("DELETED", failed_app))
    assert invoke_logs("-f").exit_code == 7


def test_empty_log_of_a_started_script_is_explained(cluster):
    cluster.entries = []
    result = invoke_logs()
    assert (result.stdout, result.exit_code) == ("", 0)
    assert "kubelet has rotated the log" in result.stderr


@pytest.mark.parametrize("has_started", [True, False])
def test_missing_log_is_reported_with_the_apps_reason_and_not_with_another_command(cluster, has_started):
    cluster.app, cluster.log_error = build_app("Failed"), NOT_FOUND
    cluster.app["status"]["conditions"][0] |= {"reason": "Killed", "message": "by \x1b[2J"}
    if not has_started:
        del cluster.app["status"]["attempt"]["driverAddress"]
    result = invoke_logs()
    cause = "not found" if has_started else "its script has not started"
    assert result.exit_code == 1
    assert result.stderr.endswith(f"{cause}. Killed: by \\x1b[2J\n")


def test_exit_code_of_a_deleted_pod_comes_from_its_archive(cluster):
    cluster.app, cluster.log_error = build_app("Failed"), NOT_FOUND
    cluster.set_archive(LOG, exit_code=7)
    result = invoke_logs("-f")
    assert (result.stdout, result.exit_code) == (OUTPUT, 7)


@pytest.mark.parametrize("archive_response", [NOT_FOUND, FORBIDDEN])
def test_driver_pod_that_is_replaced_before_its_script_starts_is_not_reported(cluster, archive_response):
    cluster.archive_response = archive_response
    cluster.app = build_app("Running", "rejected-pod")
    del cluster.app["status"]["attempt"]["driverAddress"]
    cluster.finish_app()
    result = invoke_logs("-f")
    assert (result.stdout, result.stderr, result.exit_code) == (OUTPUT, "app is complete.\n", 0)


def test_cut_watch_resumes_at_the_last_whole_event(cluster):
    final_event = encode_event("DELETED", build_app("Complete", version=3))
    cluster.watch_bodies.put(encode_event("MODIFIED", build_app("Running", version=2)) + final_event[:20])
    cluster.watch_bodies.put(encode_event("ERROR", {"code": 410}))
    cluster.watch_bodies.put(final_event)
    result = invoke_logs("-f")
    assert (result.stdout, result.exit_code) == (OUTPUT, 0)
    versions = [
        request.query.get("resourceVersion") for request in cluster.requests if "watch" in request.query
    ]
    assert versions[:3] == ["1", "2", None]
