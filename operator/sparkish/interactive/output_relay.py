"""Captures the standard output and error of a shell in a driver pod, and sends them to its client."""

import os
import select
import sys
import termios
import threading
import tty
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from sparkish.interactive.protocol import Connection, Exit, Output, Prompt, Resize

_CHUNK_BYTES = 1 << 16
# The output that is kept for a client that reconnects.
_MAX_RETAINED_BYTES = 16 << 20
# The capacity of a pipe is at most this many reads. The limit keeps a writing thread from delaying a prompt.
_MAX_DRAIN_READ_COUNT = 32
_STANDARD_DESCRIPTORS = (1, 2)
# The rows and columns until a client attaches. A new context draws no progress bars without them.
_INITIAL_TERMINAL_SIZE = (24, 80)


class OutputRelay:
    """Redirects file descriptors 1 and 2, so that it also captures subprocesses and native libraries.

    Only its thread sends output and prompts, and writes the fields. A prompt therefore
    follows the output that preceded it, and a signal on the main thread cannot truncate a message.
    """

    def __init__(self, use_terminal: bool) -> None:
        """With `use_terminal`, both descriptors are one pseudo-terminal. Otherwise each is a pipe."""
        self._connection: Connection | None = None
        self._retained_outputs: deque[Output] = deque()
        self._retained_bytes = 0
        self._output_count = self._sent_count = 0
        self._latest_request: Prompt | Exit | None = None
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._original_descriptors = {number: os.dup(number) for number in _STANDARD_DESCRIPTORS}
        # The standard descriptor that each reading end captures.
        self._descriptors_by_reader: dict[int, int] = {}
        for numbers in [(1, 2)] if use_terminal else [(1,), (2,)]:
            reader, writer = os.openpty() if use_terminal else os.pipe()
            if use_terminal:
                # The client's terminal translates newlines.
                tty.setraw(writer)
                termios.tcsetwinsize(writer, _INITIAL_TERMINAL_SIZE)
            for number in numbers:
                os.dup2(writer, number)
            os.set_blocking(reader, False)
            self._descriptors_by_reader[reader] = numbers[0]
        threading.Thread(target=self._run_loop, daemon=True).start()

    def attach_client(self, connection: Connection, next_output_index: int | None) -> None:
        """Send output to `connection`, from `next_output_index` or else from the first unsent message."""
        self._post_command(partial(self._replace_connection, connection, next_output_index))

    def send_request(self, request: Prompt | Exit) -> None:
        """Send `request` after all output so far, and again to each client that attaches."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        self._post_command(partial(self._replace_request, request))

    def clear_request(self) -> None:
        """Do not send the latest request again, because it has been answered."""
        self._post_command(partial(self._replace_request, None))

    def resize_terminal(self, size: Resize) -> None:
        if os.isatty(1):
            termios.tcsetwinsize(1, (size.row_count, size.column_count))

    def restore_descriptors(self) -> None:
        """Send later output to the pod's log again."""
        for number, original_descriptor in self._original_descriptors.items():
            os.dup2(original_descriptor, number)

    def _post_command(self, command: Callable[[], None]) -> None:
        self._commands.put(command)
        os.write(self._wakeup_writer, b"\0")

    def _run_loop(self) -> None:
        while True:
            readable = select.select([self._wakeup_reader, *self._descriptors_by_reader], [], [])[0]
            if self._wakeup_reader in readable:
                os.read(self._wakeup_reader, _CHUNK_BYTES)
            while not self._commands.empty():
                self._commands.get()()
            self._drain_output()

    def _drain_output(self) -> None:
        for reader, number in self._descriptors_by_reader.items():
            with suppress(BlockingIOError):
                for _ in range(_MAX_DRAIN_READ_COUNT):
                    self._add_output(Output(self._output_count, number, os.read(reader, _CHUNK_BYTES)))

    def _add_output(self, output: Output) -> None:
        self._output_count += 1
        self._retained_outputs.append(output)
        self._retained_bytes += _estimate_size(output)
        while self._retained_bytes > _MAX_RETAINED_BYTES:
            self._retained_bytes -= _estimate_size(self._retained_outputs.popleft())
        self._send_output(output)

    def _send_output(self, output: Output) -> None:
        if self._connection and self._connection.send_message(output):
            self._sent_count = output.index + 1

    def _replace_request(self, request: Prompt | Exit | None) -> None:
        self._drain_output()
        self._latest_request = request
        if self._connection and request:
            self._connection.send_message(request)

    def _replace_connection(self, connection: Connection, next_output_index: int | None) -> None:
        self._connection = connection
        first_index = self._sent_count if next_output_index is None else next_output_index
        for output in self._retained_outputs:
            if output.index >= first_index:
                self._send_output(output)
        if self._latest_request:
            connection.send_message(self._latest_request)


def _estimate_size(output: Output) -> int:
    return sys.getsizeof(output) + sys.getsizeof(output.data)
