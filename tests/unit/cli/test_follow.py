"""`sparkish logs --follow` against a fake API server that injects failures."""

import http.server
import json
import os
import pty
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

import pyte
import pytest

from tests.unit.cli.fake_cluster import serve_api

LOG_LINES = [f"2030-01-01T00:00:00.00000000{index}Z line {index}\n".encode() for index in range(4)]
LOG_LINES.append(b"2030-01-01T00:00:01.000000000Z no newline")


def build_app(state):
    condition_values = {"Finished": state == "Complete", "Complete": state == "Complete"}
    conditions = [
        {"type": condition_type, "status": str(is_true), "reason": state}
        for condition_type, is_true in condition_values.items()
    ]
    status = {"state": state, "driverPod": "driver", "tasks": {"total": 8, "succeeded": 2}}
    return {"metadata": {"name": "app", "uid": "1"}, "status": {**status, "conditions": conditions}}


class FlakyApiServer(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), FlakyApiHandler)
        self.request_counts = Counter()
        self.full_log_sent = threading.Event()


class FlakyApiHandler(http.server.BaseHTTPRequestHandler):
    """Fails the first watch and the first log request, and truncates the second log response within a line.

    Later log responses restart from the first line. The app then completes and is deleted in one event.
    """

    server: FlakyApiServer

    def do_GET(self):
        request_counts = self.server.request_counts
        request_type = "log" if "/log" in self.path else "watch" if "watch=true" in self.path else "get"
        request_counts[request_type] += 1
        if request_type == "get":
            self.send_body(200, json.dumps(build_app("Running")).encode())
        elif request_type == "watch" and request_counts["watch"] == 1:
            self.send_body(503, b"restarting")
        elif request_type == "watch":
            self.server.full_log_sent.wait()
            self.send_body(
                200, json.dumps({"type": "DELETED", "object": build_app("Complete")}).encode() + b"\n"
            )
        elif request_counts["log"] == 1:
            self.send_body(400, b'{"message": "waiting to start"}')
        elif request_counts["log"] == 2:
            self.send_body(200, b"".join(LOG_LINES[:3])[:-3], content_length=1000)
        else:
            self.send_body(200, b"".join(LOG_LINES))
            self.server.full_log_sent.set()

    def send_body(self, status, body, content_length=None):
        self.send_response(status)
        self.send_header("Content-Length", str(content_length or len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def follow_command(tmp_path):
    with serve_api(FlakyApiServer(), tmp_path / "config"):
        yield [sys.executable, "-m", "sparkish", "logs", "--kubeconfig", tmp_path / "config", "-f", "app"]


def test_each_log_line_is_printed_once_despite_api_errors(follow_command):
    result = subprocess.run(follow_command, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("line 0\nline 1\nline 2\nline 3\nno newline", 0), (
        result.stderr
    )
    assert "Retrying" in result.stderr
    assert "\x1b" not in result.stderr


def test_progress_bar_is_erased_at_exit_and_overwrites_no_output(follow_command):
    master_fd, slave_fd = pty.openpty()
    output = b""
    with subprocess.Popen(follow_command, stdout=slave_fd, stderr=slave_fd):
        os.close(slave_fd)
        with suppress(OSError):
            while data := os.read(master_fd, 4096):
                output += data
    os.close(master_fd)
    assert "Running ██████░" in output.decode()
    screen = pyte.Screen(200, 24)
    pyte.ByteStream(screen).feed(output)
    rows = [row.rstrip() for row in screen.display if row.strip() and "Retrying" not in row]
    assert rows == ["line 0", "line 1", "line 2", "line 3", "no newline", "app is complete."]
