"""The program of `sparkish shell`: a console, in a driver pod or on the user's machine."""

import builtins
import os
import signal
import sys

from sparkish.interactive import protocol
from sparkish.interactive.console import Console
from sparkish.interactive.control_server import ControlServer, read_token
from sparkish.interactive.input_source import IdleTimeoutError, Script
from sparkish.interactive.line_editor import LineEditor
from sparkish.interactive.output_relay import OutputRelay
from sparkish.interactive.remote_input import RemoteInput, RemoteStdin


def serve_in_pod(idle_timeout_seconds: float | None, use_terminal: bool, show_banner: bool) -> None:
    """Serve the shell on the control port, and exit with its exit code."""
    console, marked_stderr = Console(), sys.stderr
    # The output is redirected first, because the context selects its progress display when it starts.
    relay, sys.stderr = OutputRelay(use_terminal), sys.__stderr__
    remote_input = RemoteInput(relay, console.list_completions, idle_timeout_seconds)
    sys.stdin = remote_stdin = RemoteStdin(remote_input)
    builtins.input = remote_stdin.prompt_for_line
    try:
        console.start_context(show_banner)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        control_server = ControlServer(read_token(), remote_input.serve_client)
        control_server.start_listening(protocol.CONTROL_PORT)
        exit_code = console.run_loop(remote_input)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if not control_server.is_stop_requested:
            remote_input.send_exit_code(exit_code)
    finally:
        relay.restore_descriptors()
        sys.stderr = marked_stderr
    sys.exit(exit_code)


def serve_locally(idle_timeout_seconds: float | None) -> None:
    """Run the shell on this process's standard input, and exit with its exit code."""
    sys.path.insert(0, os.getcwd())
    console = Console()
    editor = _TimedLineEditor(console.list_completions)
    editor.idle_timeout_seconds = idle_timeout_seconds or 0
    console.start_context(show_banner=editor.is_interactive)
    sys.exit(console.run_loop(editor))


class _TimedLineEditor(LineEditor):
    """Raises IdleTimeoutError if a line takes longer than `idle_timeout_seconds`, unless that is 0."""

    idle_timeout_seconds = 0.0

    def read_input(self, prompt: str) -> str | Script:
        if not self.idle_timeout_seconds:
            return super().read_input(prompt)
        previous_handler = signal.signal(signal.SIGALRM, self._raise_timeout)
        signal.setitimer(signal.ITIMER_REAL, self.idle_timeout_seconds)
        try:
            return super().read_input(prompt)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)

    def _raise_timeout(self, *_: object) -> None:
        raise IdleTimeoutError(self.idle_timeout_seconds)
