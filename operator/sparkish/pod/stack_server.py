"""Serves the stacks of a driver pod's script from its parent process, for `sparkish status --stacks`.

The web view cannot do so before the script has created a context, or while C code holds its GIL.
"""

import socket
import threading
from contextlib import suppress

import msgspec

from sparkish.pod.config import SCRATCH_DIR, PodConfig
from sparkish.settings.ui import UI_ENABLED
from sparkish.stacks.reporter import ReporterPaths, start_reporter

_REPORTER_PATHS = ReporterPaths(f"{SCRATCH_DIR}/stacks")
_CLIENT_TIMEOUT_SECONDS = 5.0


def start_script_reporter() -> None:
    """In the child: answer the parent's probes. The script runs even if that cannot be set up."""
    with suppress(OSError, RuntimeError):
        start_reporter(_REPORTER_PATHS)


def open_stack_listener(config: PodConfig) -> socket.socket | None:
    """Listen on loopback, unless the web view is disabled.

    The port is ephemeral, because a fixed one may be needed by a sidecar, the script or another driver.
    """
    # Not `read`: the script's context reports an invalid value.
    if config.conf.get(UI_ENABLED.key, "").strip().lower() != "false":
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", 0))
    return None


def start_stack_server(listener: socket.socket, script_pid: int, pod_name: str) -> None:
    """In the parent: serve `listener` on a daemon thread."""
    threading.Thread(target=_serve_clients, args=(listener, script_pid, pod_name), daemon=True).start()


def _serve_clients(listener: socket.socket, script_pid: int, pod_name: str) -> None:
    """Reply with the JSON of `ProcessStacks` to each client whose first line is `pod_name`.

    That line excludes a browser's request, and one for another driver on the same host network.
    """
    expected_request = f"{pod_name}\n".encode()
    while True:
        connection, _ = listener.accept()
        connection.settimeout(_CLIENT_TIMEOUT_SECONDS)
        with suppress(OSError), connection, connection.makefile("rb") as reader:
            if reader.readline(len(expected_request)) == expected_request:
                from sparkish.stacks.probe import probe_process

                stacks = probe_process(script_pid, _REPORTER_PATHS, is_driver=True)
                connection.sendall(msgspec.json.encode(stacks) + b"\n")
