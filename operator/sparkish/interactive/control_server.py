"""A session's control port in the driver pod, which listens on loopback and requires the session's token."""

import hmac
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from sparkish.interactive import protocol
from sparkish.interactive.protocol import Connection, Hello

_HELLO_TIMEOUT_SECONDS = 30.0
_MAX_HELLO_BYTES = 4096
# Not SIGTERM, which the kubelet sends at an eviction: that must not count as a completed session.
_STOP_SIGNAL = signal.SIGUSR1


def read_token() -> str:
    return Path(protocol.TOKEN_DIRECTORY, protocol.TOKEN_KEY).read_text()


def signal_main_thread(signal_number: int) -> None:
    """Send a signal to the main thread, so that it interrupts that thread's blocking call."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


class ControlServer:
    """Authenticates each connection on its own thread. A `stop` request raises SystemExit on the main thread.

    Construct it on the main thread. `serve_shell` takes over a connection that requests `attach`.
    """

    def __init__(self, token: str, serve_shell: Callable[[Connection, Hello], None] | None = None) -> None:
        self.is_stop_requested = False
        self._token = token.encode()
        self._serve_shell = serve_shell
        signal.signal(_STOP_SIGNAL, lambda *_: sys.exit(0))

    def start_listening(self, port: int) -> None:
        """Accept connections on a daemon thread."""
        listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self._accept_connections, args=(listener,), daemon=True).start()

    def _accept_connections(self, listener: socket.socket) -> None:
        while True:
            connection = Connection(listener.accept()[0])
            threading.Thread(target=self._serve_connection, args=(connection,), daemon=True).start()

    def _serve_connection(self, connection: Connection) -> None:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.socket.settimeout(_HELLO_TIMEOUT_SECONDS)
        hello = connection.receive_message(_MAX_HELLO_BYTES)
        if not isinstance(hello, Hello) or not hmac.compare_digest(hello.token.encode(), self._token):
            connection.send_message(protocol.Rejection("the token is missing or incorrect"))
        else:
            connection.socket.settimeout(None)
            connection.send_message(protocol.Welcome(protocol.PYTHON_VERSION))
            if hello.request == "stop":
                self.is_stop_requested = True
                signal_main_thread(_STOP_SIGNAL)
            elif hello.request == "attach" and self._serve_shell:
                self._serve_shell(connection, hello)
        connection.close()
