"""Attaches this terminal to a shell in a driver pod. Lines are edited here, and executed there."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

import click

from sparkish.cli.interactive.session import Session
from sparkish.cli.kube.client import ClusterError
from sparkish.interactive import protocol
from sparkish.interactive.control_server import signal_main_thread
from sparkish.interactive.input_source import Script
from sparkish.interactive.line_editor import LineEditor
from sparkish.interactive.protocol import Connection
from sparkish.util.backoff import Backoff

_RECONNECT_BACKOFF = Backoff(initial_delay=0.2, max_delay=5.0, factor=1.5)
_COMPLETION_TIMEOUT_SECONDS = 10.0
# Interrupts the line editor when the shell ends during a prompt.
_CANCEL_READ_SIGNAL = signal.SIGUSR1


class _ReadCancelledError(BaseException):
    pass


class RemoteShell:
    """The main thread answers prompts. A second thread prints output, and reconnects if that is needed.

    The main thread writes `_latest_input` and `_is_reading`, and the second thread the other fields.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._editor = LineEditor(self._request_completions)
        self._client_id = os.urandom(8).hex()
        self._connection: Connection | None = None
        self._next_output_index: int | None = None
        # None is the end of the app without an `Exit`. It is the last event, as are `Exit` and an exception.
        self._events: SimpleQueue[protocol.Prompt | protocol.Exit | Exception | None] = SimpleQueue()
        self._completions: SimpleQueue[protocol.Completions] = SimpleQueue()
        self._latest_input: protocol.Input | None = None
        self._is_reading = self._has_ended = False

    def run_until_exit(self) -> int | None:
        """Return the shell's exit code, or None if its app has ended without reporting one.

        Raise KeyboardInterrupt at a Ctrl-C that cannot be delivered, because there is no connection.
        """
        signal.signal(_CANCEL_READ_SIGNAL, self._cancel_read)
        signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=self._send_terminal_size).start())
        threading.Thread(target=self._run_receiver, daemon=True).start()
        while True:
            try:
                event = self._events.get()
                if isinstance(event, Exception):
                    raise event
                if not isinstance(event, protocol.Prompt):
                    return None if event is None else event.exit_code
                self._answer_prompt(event)
            except _ReadCancelledError:
                pass
            except KeyboardInterrupt:
                if not self._send_message(protocol.Interrupt()):
                    raise

    def _answer_prompt(self, prompt: protocol.Prompt) -> None:
        # After a reconnection, the prompt is repeated if its answer was lost.
        if self._latest_input is None or self._latest_input.prompt_id != prompt.prompt_id:
            self._latest_input = self._read_input(prompt)
        self._send_message(self._latest_input)

    def _read_input(self, prompt: protocol.Prompt) -> protocol.Input:
        self._is_reading = True
        try:
            if self._has_ended:
                raise _ReadCancelledError
            entry = self._editor.read_input(prompt.text)
        except KeyboardInterrupt:
            return protocol.Input(prompt.prompt_id, "interrupt")
        except EOFError:
            return protocol.Input(prompt.prompt_id, "end-of-file")
        finally:
            self._is_reading = False
        if isinstance(entry, Script):
            return protocol.Input(prompt.prompt_id, "script", entry.source)
        return protocol.Input(prompt.prompt_id, "line", entry.encode(errors="replace").decode())

    def _cancel_read(self, *_: object) -> None:
        if self._is_reading:
            raise _ReadCancelledError

    def _request_completions(self, prefix: str) -> list[str]:
        with suppress(Empty):
            if self._send_message(protocol.CompletionRequest(prefix)):
                while (reply := self._completions.get(timeout=_COMPLETION_TIMEOUT_SECONDS)).prefix != prefix:
                    pass
                return reply.matches
        return []

    def _send_terminal_size(self) -> None:
        with suppress(OSError):
            size = os.get_terminal_size(sys.stdout.fileno())
            self._send_message(protocol.Resize(size.lines, size.columns))

    def _send_message(self, message: protocol.Message) -> bool:
        connection = self._connection
        return connection is not None and connection.send_message(message)

    def _run_receiver(self) -> None:
        try:
            self._events.put(self._receive_until_exit())
        except Exception as error:
            self._events.put(error)
        self._has_ended = True
        signal_main_thread(_CANCEL_READ_SIGNAL)

    def _receive_until_exit(self) -> protocol.Exit | None:
        while connection := self._connect_with_retries():
            self._connection = connection
            self._send_terminal_size()
            while message := connection.receive_message():
                match message:
                    case protocol.Output():
                        self._print_output(message)
                    case protocol.Prompt():
                        self._events.put(message)
                    case protocol.Completions():
                        self._completions.put(message)
                    case protocol.Rejection(reason):
                        raise click.ClickException(f"Detached from {self._session.name}: {reason}.")
                    case protocol.Exit():
                        connection.send_message(message)
                        # The shell closes the connection once the tunnel has delivered that.
                        connection.receive_message()
                        return message
        return None

    def _connect_with_retries(self) -> Connection | None:
        """Return a connection to the shell, or None once its app has ended."""
        hello = protocol.Hello(self._session.token, "attach", self._client_id, self._next_output_index)
        delays, has_reported_error = _RECONNECT_BACKOFF.iter_delays(), False
        while True:
            failure = ""
            try:
                if connection := self._session.open_connection(hello):
                    return connection
            except ClusterError as error:
                if error.code == 403:
                    raise
                failure = f"\n{error}. Reconnecting."
            # This request also reloads expired credentials.
            if self._session.has_stopped():
                return None
            if failure and not has_reported_error:
                click.echo(failure, err=True)
                has_reported_error = True
            time.sleep(next(delays))

    def _print_output(self, output: protocol.Output) -> None:
        if self._next_output_index not in (None, output.index):
            click.echo("\nSome output was discarded while the connection was broken.", err=True)
        self._next_output_index = output.index + 1
        stream = sys.stdout if output.file_descriptor == 1 else sys.stderr
        # As in `sparkish shell | head`, the reader may have exited.
        with suppress(BrokenPipeError):
            stream.buffer.write(output.data)
            stream.buffer.flush()
