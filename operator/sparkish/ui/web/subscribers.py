"""The open pages that wait for the end of the application, each on a stream of server-sent events.

A page's next poll would come after the driver has exited, so the driver pushes its last state instead.
"""

import socket
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

# A browser opens at most six connections to a server, and its pages need one of them to poll.
_MAX_SUBSCRIBERS = 5
_RESPONSE_HEADERS = (
    b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: gzip\r\n"
    b"Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\r\n"
)


class _Stream:
    """A connection whose response headers have been sent. Its body is one gzip stream."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._compressor = zlib.compressobj(level=1, wbits=zlib.MAX_WBITS + 16)

    @property
    def is_connected(self) -> bool:
        """A client sends nothing after its request, so a readable connection has been closed."""
        self.connection.setblocking(False)
        try:
            self.connection.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def send_message(self, page_data: bytes, deadline: float) -> None:
        message = self._compressor.compress(b"data: %b\n\n" % page_data)
        self._set_deadline(deadline)
        self.connection.sendall(message + self._compressor.flush(zlib.Z_SYNC_FLUSH))

    def finish_response(self, deadline: float) -> None:
        """End the body, and wait for the client to close: a pod's network is removed soon after its exit."""
        self._set_deadline(deadline)
        self.connection.sendall(self._compressor.flush())
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.recv(1)

    def _set_deadline(self, deadline: float) -> None:
        # After the deadline, a client still gets what fits in the socket's buffer.
        self.connection.settimeout(max(deadline - time.monotonic(), 0))


class Subscribers:
    """Sends the result of `build_page_data` to each stream. Without streams, no method builds it or waits.

    Any thread may call any method. The lock guards the list and its connections.
    """

    def __init__(self, build_page_data: Callable[[], bytes]) -> None:
        self._build_page_data = build_page_data
        self._streams: list[_Stream] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def add_connection(self, connection: socket.socket) -> None:
        """Start the response, and retain a duplicate of `connection`. The oldest may be dropped."""
        with self._lock:
            if not self._is_closed:
                connection.sendall(_RESPONSE_HEADERS)
                self._streams.append(_Stream(connection.dup()))
                self._drop_streams()

    def publish_state(self, timeout_seconds: float) -> bool:
        """Send the current state, and return whether any page is still subscribed."""
        with self._lock:
            self._drop_streams()
            if self._streams:
                page_data = self._build_page_data()
                deadline = time.monotonic() + timeout_seconds
                for stream in self._streams.copy():
                    try:
                        stream.send_message(page_data, deadline)
                    except OSError:
                        self._drop_stream(stream)
            return bool(self._streams)

    def close(self, timeout_seconds: float) -> None:
        with self._lock:
            self._is_closed = True
            deadline = time.monotonic() + timeout_seconds
            while self._streams:
                with suppress(OSError):
                    self._streams[0].finish_response(deadline)
                self._drop_stream(self._streams[0])

    def _drop_streams(self) -> None:
        """Drop the streams of closed pages, and the oldest ones beyond `_MAX_SUBSCRIBERS`."""
        retained_streams = [stream for stream in self._streams if stream.is_connected][-_MAX_SUBSCRIBERS:]
        for stream in self._streams.copy():
            if stream not in retained_streams:
                self._drop_stream(stream)

    def _drop_stream(self, stream: _Stream) -> None:
        self._streams.remove(stream)
        stream.connection.close()
