"""Copies the driver container's output into a bounded buffer, on its way to the pod's log."""

import fcntl
import os
import selectors
import threading
from contextlib import suppress

from sparkish.launch.stderr_marker import STDERR_MARKER

MAX_BUFFERED_BYTES = 16 << 20
_READ_BYTES = 64 << 10
# A longer line is buffered in parts, between which the other stream's lines may fall.
_MAX_LINE_BYTES = 1 << 20


class LogBuffer:
    """The output that has not been uploaded yet. It drops the oldest lines instead of blocking its writer."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._dropped_byte_count = 0
        self._lock = threading.Lock()

    @property
    def byte_count(self) -> int:
        return len(self._content)

    def append_lines(self, lines: bytes | bytearray) -> None:
        with self._lock:
            self._content += lines
            if (excess_bytes := len(self._content) - MAX_BUFFERED_BYTES) > 0:
                line_end = self._content.find(b"\n", excess_bytes - 1, excess_bytes + _READ_BYTES) + 1
                self._dropped_byte_count += line_end or excess_bytes
                del self._content[: line_end or excess_bytes]

    def take_lines(self) -> bytearray:
        """Return and remove the content, preceded by a notice if any was dropped."""
        with self._lock:
            content, self._content = self._content, bytearray()
            dropped_byte_count, self._dropped_byte_count = self._dropped_byte_count, 0
        if dropped_byte_count:
            notice = f"[{dropped_byte_count:,} bytes are missing here: the output exceeded the upload rate]\n"
            content[:0] = STDERR_MARKER + notice.encode()
        return content


class _CapturedStream:
    """Replaces `descriptor` with a pipe, whose content `relay_output` copies to the original."""

    def __init__(self, descriptor: int, buffer: LogBuffer) -> None:
        self._descriptor = descriptor
        self._buffer = buffer
        self._unterminated_line = bytearray()
        self._original_descriptor = os.dup(descriptor)
        self.read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(self.read_descriptor, False)
        os.dup2(write_descriptor, descriptor)
        os.close(write_descriptor)

    def relay_output(self, max_bytes: int) -> None:
        try:
            chunk = os.read(self.read_descriptor, max_bytes)
        except BlockingIOError:
            return
        # The script must not block on a full pipe because the pod's log has been closed.
        with suppress(OSError):
            unwritten = memoryview(chunk)
            while unwritten:
                unwritten = unwritten[os.write(self._original_descriptor, unwritten) :]
        self._unterminated_line += chunk
        if len(self._unterminated_line) > _MAX_LINE_BYTES:
            self._flush_line(len(self._unterminated_line))
        elif b"\n" in chunk:
            self._flush_line(self._unterminated_line.rfind(b"\n") + 1)

    def drain_pipe(self) -> None:
        """Relay what the pipe holds. It may never end, because the script's subprocesses can outlive it."""
        self.relay_output(fcntl.fcntl(self.read_descriptor, fcntl.F_GETPIPE_SZ))

    def restore_descriptor(self) -> None:
        self._flush_line(len(self._unterminated_line))
        os.dup2(self._original_descriptor, self._descriptor)

    def close_relay_descriptors(self) -> None:
        os.close(self.read_descriptor)
        os.close(self._original_descriptor)

    def _flush_line(self, byte_count: int) -> None:
        self._buffer.append_lines(self._unterminated_line[:byte_count])
        del self._unterminated_line[:byte_count]


class OutputCapture:
    """Captures descriptors 1 and 2, and so also the output of C code and subprocesses.

    Create it before the fork. The child then calls `close_in_child`, and the parent `start_relay`.
    """

    def __init__(self) -> None:
        self.buffer = LogBuffer()
        self._streams = [_CapturedStream(descriptor, self.buffer) for descriptor in (1, 2)]
        self._is_stopped = False
        # Held while output is between a pipe and the buffer.
        self._lock = threading.Lock()

    def close_in_child(self) -> None:
        for stream in self._streams:
            stream.close_relay_descriptors()

    def start_relay(self) -> None:
        threading.Thread(target=self._relay_until_stopped, daemon=True).start()

    def stop_relay(self) -> None:
        """Relay all that has been written so far, and restore this process's descriptors."""
        self._is_stopped = True
        with self._lock:
            # All whole lines come first, so that none continues the other stream's unterminated line.
            for stream in self._streams:
                stream.drain_pipe()
            for stream in self._streams:
                stream.restore_descriptor()

    def _relay_until_stopped(self) -> None:
        selector = selectors.PollSelector()
        for stream in self._streams:
            selector.register(stream.read_descriptor, selectors.EVENT_READ, stream)
        while True:
            ready_keys = selector.select()
            with self._lock:
                if self._is_stopped:
                    return
                for key, _ in ready_keys:
                    key.data.relay_output(_READ_BYTES)
