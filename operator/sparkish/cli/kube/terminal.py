"""Writes an app's log lines and status messages, above a progress bar if stderr is a terminal."""

import shutil
import sys
import threading
from collections.abc import Mapping, Sequence

import click

from sparkish.cli.kube.app_status import describe_queue
from sparkish.cli.kube.client import KubeObject
from sparkish.launch.stderr_marker import STDERR_MARKER

_BAR_WIDTH = 24
_COLUMN_SEPARATOR = "   "
_ERASE_LINE = "\r\x1b[K"


def _write_log_line(line: bytes) -> None:
    """Write a line of a driver's log to the stream that the script wrote it to: stdout or stderr."""
    stream = sys.stderr if line.startswith(STDERR_MARKER) else sys.stdout
    stream.buffer.write(line.removeprefix(STDERR_MARKER))
    stream.buffer.flush()


def escape_control_characters(text: str) -> str:
    """Escape all but newlines. A status message may quote a user's exception, with escape sequences in it."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in text
    )


def format_table(rows: Sequence[Mapping[str, str | None]]) -> str:
    """Align `rows` under a header of their keys. An empty cell is shown as a dash."""
    lines = [list(rows[0])]
    for row in rows:
        lines.append([escape_control_characters(text or "-").replace("\n", "\\n") for text in row.values()])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(_COLUMN_SEPARATOR.join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Terminal:
    """Keeps the progress bar on the last line, by erasing and redrawing it around all other output.

    The log thread, the watch thread and the main thread all write through it, under one lock.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current_bar = ""

    def print_log_line(self, line: bytes) -> None:
        with self._lock:
            self._draw_bar("")
            _write_log_line(line)
            if sys.stderr.isatty() and not line.endswith(b"\n"):
                # The bar would overwrite an unterminated last line.
                click.echo(err=True)
            self._draw_bar(self._current_bar)

    def print_message(self, message: str) -> None:
        with self._lock:
            self._draw_bar("")
            click.echo(escape_control_characters(message), err=True)
            self._draw_bar(self._current_bar)

    def show_progress(self, status: KubeObject) -> None:
        """Draw the bar for an app's `status`. An empty `status` erases it."""
        if not sys.stderr.isatty():
            return
        bar = status.get("state", "")
        if task_count := status.get("tasks", {}).get("total"):
            succeeded_count = status["tasks"].get("succeeded", 0)
            executor_count = status.get("executors", {}).get("ready", 0)
            filled = "█" * (_BAR_WIDTH * min(succeeded_count, task_count) // task_count)
            bar += f" {filled:░<{_BAR_WIDTH}}"
            bar += f" {succeeded_count:,}/{task_count:,} tasks, {executor_count} executors"
        if queue_description := describe_queue(status):
            bar += f", queue {queue_description}"
        with self._lock:
            self._draw_bar(bar)
            self._current_bar = bar

    def _draw_bar(self, bar: str) -> None:
        if bar or self._current_bar:
            click.echo(f"{_ERASE_LINE}{bar[: shutil.get_terminal_size().columns - 1]}", nl=False, err=True)
