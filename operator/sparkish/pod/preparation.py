"""Tells the operator which slow step, such as pip, keeps a pod from starting, for the app's conditions."""

import os
import socket
import threading
from contextlib import suppress

from sparkish.pod.config import POD_NAME_VARIABLE, PodConfig
from sparkish.pod.operator_client import open_operator_connection
from sparkish.wire.identity import Role
from sparkish.wire.manager import CONNECT_TIMEOUT_SECONDS, Preparation, PreparationStep
from sparkish.wire.transport.framing import encode_frames

# A shorter step opens no connection.
_REPORT_DELAY_SECONDS = 0.5
_RECONNECT_DELAY_SECONDS = 2.0


class PreparationReporter:
    """Holds a connection to the operator open during each step. A failure to report is ignored.

    One thread calls its methods. After `end_step` it has no thread and no socket, so the process can fork.
    """

    def __init__(self, config: PodConfig, role: Role) -> None:
        self._config = config
        self._role = role
        self._thread: threading.Thread | None = None
        self._step_ended = threading.Event()
        # Guards `_connection`, so that `end_step` never shuts down a descriptor that has been closed.
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None

    def start_step(self, step: PreparationStep) -> None:
        """End the current step, if there is one, and report `step` until it is ended."""
        self.end_step()
        self._step_ended.clear()
        message = Preparation(os.environ[POD_NAME_VARIABLE], step)
        self._thread = threading.Thread(target=self._report_until_ended, args=(message,), daemon=True)
        self._thread.start()

    def end_step(self) -> None:
        with self._lock, suppress(OSError):
            self._step_ended.set()
            if self._connection:
                # `SSLSocket.shutdown` would discard the TLS state that the reading thread is using.
                socket.socket.shutdown(self._connection, socket.SHUT_RDWR)
        if self._thread:
            self._thread.join()

    def _report_until_ended(self, message: Preparation) -> None:
        delay_seconds = _REPORT_DELAY_SECONDS
        while not self._step_ended.wait(delay_seconds):
            delay_seconds = _RECONNECT_DELAY_SECONDS
            with (
                suppress(OSError),
                open_operator_connection(self._config, self._role, CONNECT_TIMEOUT_SECONDS) as connection,
            ):
                connection.sendall(encode_frames([message]))
                self._wait_until_closed(connection)

    def _wait_until_closed(self, connection: socket.socket) -> None:
        """Block until the step ends or the operator closes `connection`, as it does after a `Rejection`."""
        connection.settimeout(None)
        with self._lock:
            self._connection = connection
        try:
            if not self._step_ended.is_set():
                connection.recv(1)
        finally:
            with self._lock:
                self._connection = None
