"""The server of the live web view. It starts with one socket, and imports HTTP on the first request."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from sparkish.model.stacks import AppStacks
from sparkish.settings.setting import SettingError
from sparkish.settings.ui import UI_PORT
from sparkish.status.store import AppStatusStore
from sparkish.ui.web.subscribers import Subscribers

_LOOPBACK_ADDRESS = "127.0.0.1"
# As with Spark's default `spark.port.maxRetries`.
_MAX_PORT_RETRIES = 16
_MAX_PORT = 65535
# The longest that a page which does not read can delay the program, per message.
_SEND_TIMEOUT_SECONDS = 3.0
_CLOSE_TIMEOUT_SECONDS = 1.0


class WebViewServer:
    """Accepts connections on loopback in one thread, and serves each from `store` in a thread of its own."""

    def __init__(
        self, conf: Mapping[str, str], store: AppStatusStore, collect_stacks: Callable[[], AppStacks] | None
    ) -> None:
        self._collect_stacks = collect_stacks
        self._store = store
        self._is_closed = False
        self._subscribers = Subscribers(self._build_page_data)
        self._socket = _listen_on_loopback(UI_PORT.read(conf))
        self._address = self._socket.getsockname()
        self.url = f"http://{_LOOPBACK_ADDRESS}:{self._address[1]}"
        self._thread = threading.Thread(target=self._run_accept_loop, name="sparkish-web-view", daemon=True)
        self._thread.start()

    def stop_listening(self) -> None:
        """Release the port. Subscribed pages stay connected until `close_subscribers`."""
        self._is_closed = True
        # Closing a socket does not interrupt a blocked `accept`, but a connection does.
        with suppress(OSError):
            socket.create_connection(self._address, timeout=1).close()
        self._thread.join()

    def publish_state(self) -> bool:
        """Send the current state to the subscribed pages, and return whether there are any."""
        return self._subscribers.publish_state(_SEND_TIMEOUT_SECONDS)

    def close_subscribers(self) -> None:
        self._subscribers.close(_CLOSE_TIMEOUT_SECONDS)

    def _build_page_data(self) -> bytes:
        from sparkish.ui.web.page import encode_page_data

        return encode_page_data(self._store.get_snapshot())

    def _run_accept_loop(self) -> None:
        with self._socket:
            while not self._is_closed:
                try:
                    connection, _ = self._socket.accept()
                except OSError:
                    # The program may have run out of file descriptors temporarily.
                    time.sleep(0.1)
                    continue
                if self._is_closed:
                    connection.close()
                else:
                    threading.Thread(target=self._serve_connection, args=(connection,), daemon=True).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        from sparkish.ui.web.handler import WebViewHandler

        with connection, suppress(OSError):
            WebViewHandler(connection, self._store, self._subscribers, self._collect_stacks)


def _listen_on_loopback(first_port: int) -> socket.socket:
    last_port = min(first_port + _MAX_PORT_RETRIES, _MAX_PORT)
    for port in range(first_port, last_port + 1):
        with suppress(OSError):
            return socket.create_server((_LOOPBACK_ADDRESS, port))
    raise SettingError(
        f"The web view cannot listen on any port from {first_port} to {last_port}. Change {UI_PORT.key}."
    )
