"""The driver pod's stack server, with a real script process."""

import socket
import subprocess
import sys

import msgspec

from sparkish.model.stacks import ProcessStacks
from sparkish.pod import stack_server
from sparkish.pod.config import PodConfig
from sparkish.stacks.reporter import ReporterPaths

SCRIPT = """\
import sys
from sparkish.stacks.reporter import ReporterPaths, start_reporter
start_reporter(ReporterPaths(sys.argv[1]))
print(flush=True); input()
"""


def build_config(conf):
    return PodConfig(app_name="app", app_uid="uid", attempt=1, manager_address="", conf=conf)


def test_only_a_request_with_the_pod_name_gets_the_stack(monkeypatch, tmp_path):
    paths = ReporterPaths(f"{tmp_path}/stacks")
    monkeypatch.setattr(stack_server, "_REPORTER_PATHS", paths)
    (tmp_path / "main.py").write_text(SCRIPT)

    listener = stack_server.open_stack_listener(build_config({}))

    def send_request(request):
        with socket.create_connection(listener.getsockname()) as client, client.makefile("rb") as reader:
            client.sendall(request)
            return reader.read()

    command = [sys.executable, tmp_path / "main.py", paths.prefix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        script.stdout.readline()
        stack_server.start_stack_server(listener, script.pid, "app-1-driver")
        assert listener.getsockname()[0] == "127.0.0.1"
        assert send_request(b"app-2-driver\n") == send_request(b"GET / HTTP/1.1\r\n") == b""
        stacks = msgspec.json.decode(send_request(b"app-1-driver\n"), type=ProcessStacks)
        script.communicate(b"\n")
    assert [frame.source for frame in stacks.threads[0].frames] == ["print(flush=True); input()"]
    assert script.returncode == 0


def test_two_drivers_on_one_host_network_get_different_ports():
    config = build_config({})
    with (
        stack_server.open_stack_listener(config) as first,
        stack_server.open_stack_listener(config) as second,
    ):
        assert first.getsockname() != second.getsockname()


def test_a_disabled_web_view_disables_the_server():
    assert stack_server.open_stack_listener(build_config({"spark.ui.enabled": "False"})) is None
