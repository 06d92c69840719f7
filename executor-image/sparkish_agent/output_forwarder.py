"""Copies the output of tasks to the agent's own log and, at a limited rate, to the driver's."""

import codecs
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from sparkish.util.rate_limit import TokenBucket
from sparkish.wire.executor_protocol import TaskOutput

_BYTES_PER_SECOND = 64 << 10
_BURST_BYTES = 1 << 20
_READ_BYTES = 64 << 10
_DROP_NOTICE = "... task output exceeds the forwarding rate limit; the executor's log has all of it\n"


class OutputForwarder:
    """Reads the workers' output from the descriptor `pipe`, on the agent's event loop.

    The agent's log gets every byte. The driver gets complete lines, and one notice for each run of lines that
    the rate limit drops.
    """

    def __init__(
        self, pipe: int, send_to_driver: Callable[[object], None], clock: Callable[[], float]
    ) -> None:
        os.set_blocking(pipe, False)
        self._pipe = pipe
        self._send_to_driver = send_to_driver
        self._clock = clock
        self._partial_line = b""
        # Incremental, since a flushed partial line may end inside a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._byte_bucket = TokenBucket(_BYTES_PER_SECOND, _BURST_BYTES, clock())
        self._is_dropping = False

    def forward_lines(self) -> None:
        """Forward the complete lines that are in the pipe, and any line that exceeds `_READ_BYTES`."""
        try:
            data = os.read(self._pipe, _READ_BYTES)
        except BlockingIOError:
            return
        # A full or closed log must stop neither the driver's copy nor the task reports that follow it.
        with suppress(OSError):
            sys.stderr.buffer.write(data)
            sys.stderr.flush()
        data = self._partial_line + data
        end = data.rfind(b"\n") + 1
        if not end and len(data) >= _READ_BYTES:
            end = len(data)
        self._partial_line = data[end:]
        if end:
            self._send_lines(data[:end])

    def flush(self) -> None:
        """Also forward a last line without a newline, which would otherwise be lost at the end of the app."""
        self.forward_lines()
        if self._partial_line:
            line, self._partial_line = self._partial_line, b""
            self._send_lines(line)

    def _send_lines(self, lines: bytes) -> None:
        now = self._clock()
        # Resuming takes a second's worth of tokens. Otherwise every other message would be the notice.
        required_bytes = max(len(lines), _BYTES_PER_SECOND if self._is_dropping else 0)
        if self._byte_bucket.get_token_count(now) >= required_bytes:
            self._byte_bucket.consume_tokens(len(lines), now)
            self._is_dropping = False
            self._send_to_driver(TaskOutput(self._decoder.decode(lines)))
        elif not self._is_dropping:
            self._is_dropping = True
            self._send_to_driver(TaskOutput(_DROP_NOTICE))
