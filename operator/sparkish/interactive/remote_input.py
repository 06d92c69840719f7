"""The input of a shell in a driver pod, which comes from the `sparkish shell` command that is attached."""

import io
import signal
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from sparkish.interactive import protocol
from sparkish.interactive.control_server import signal_main_thread
from sparkish.interactive.input_source import IdleTimeoutError, Script
from sparkish.interactive.output_relay import OutputRelay
from sparkish.interactive.protocol import Connection

# How long an ended shell waits for its client, which may be reconnecting, to receive the last output.
_EXIT_TIMEOUT_SECONDS = 30.0


class RemoteInput:
    """An `InputSource` for the main thread. Each client's own thread runs `serve_client`.

    At most one client is attached: a new one replaces the previous one.
    """

    def __init__(
        self,
        relay: OutputRelay,
        list_completions: Callable[[str], list[str]],
        idle_timeout_seconds: float | None,
    ) -> None:
        self._relay = relay
        self._list_completions = list_completions
        self._idle_timeout_seconds = idle_timeout_seconds
        self._prompt_id = 0
        # None is other activity of the client, which restarts the idle timeout.
        self._inputs: SimpleQueue[protocol.Input | None] = SimpleQueue()
        self._attach_lock = threading.Lock()
        self._connection: Connection | None = None
        # The clients that have attached, of which only the last may reconnect.
        self._client_ids: list[str] = []
        self._is_exit_acknowledged = threading.Event()

    def read_input(self, prompt: str) -> str | Script:
        self._relay.send_request(protocol.Prompt(self._prompt_id, prompt))
        answer = None
        while answer is None or answer.prompt_id != self._prompt_id:
            try:
                answer = self._inputs.get(timeout=self._idle_timeout_seconds)
            except Empty:
                raise IdleTimeoutError(self._idle_timeout_seconds or 0) from None
        self._prompt_id += 1
        self._relay.clear_request()
        if answer.kind == "interrupt":
            raise KeyboardInterrupt
        if answer.kind == "end-of-file":
            raise EOFError
        return Script(answer.text) if answer.kind == "script" else answer.text

    def send_exit_code(self, exit_code: int) -> None:
        """Tell the client that the shell has ended, and wait until it has received that."""
        self._relay.send_request(protocol.Exit(exit_code))
        self._is_exit_acknowledged.wait(_EXIT_TIMEOUT_SECONDS)

    def serve_client(self, connection: Connection, hello: protocol.Hello) -> None:
        with self._attach_lock:
            if hello.client_id in self._client_ids[:-1]:
                connection.send_message(protocol.Rejection("another client has attached to the shell"))
                return
            if hello.client_id not in self._client_ids:
                self._client_ids.append(hello.client_id)
            if self._connection:
                self._connection.close()
            self._connection = connection
            self._relay.attach_client(connection, hello.next_output_index)
        self._inputs.put(None)
        while message := connection.receive_message():
            match message:
                case protocol.Input():
                    self._inputs.put(message)
                case protocol.Interrupt():
                    signal_main_thread(signal.SIGINT)
                case protocol.Resize():
                    self._relay.resize_terminal(message)
                case protocol.CompletionRequest(prefix):
                    self._inputs.put(None)
                    connection.send_message(protocol.Completions(prefix, self._list_completions(prefix)))
                case protocol.Exit():
                    self._is_exit_acknowledged.set()
                    return


class RemoteStdin(io.TextIOBase):
    """A `sys.stdin` that reads from the client, for `input()` and `pdb`."""

    def __init__(self, remote_input: RemoteInput) -> None:
        self._remote_input = remote_input

    def prompt_for_line(self, prompt: object = "", /) -> str:
        """A replacement for `input`, whose prompt the client's line editor displays and can redraw."""
        line = self._remote_input.read_input(str(prompt))
        return line if isinstance(line, str) else line.source

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        try:
            return f"{self.prompt_for_line()}\n"
        except EOFError:
            return ""

    def read(self, size: int | None = -1, /) -> str:
        return "".join(iter(self.readline, ""))
