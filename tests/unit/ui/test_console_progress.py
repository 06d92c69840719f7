"""Progress output on a terminal and in a log."""

import fcntl
import io
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import threading

import pyte
import pytest

from sparkish.model.events import JobEnded, JobStarted
from sparkish.status.store import AppStatusStore
from sparkish.ui.console.progress import ConsoleProgress, render_active_jobs, start_console_progress
from sparkish.ui.console.renderers import BarRenderer, LineRenderer
from tests.polling import wait_until
from tests.unit.status.event_builder import EventBuilder


class ConsoleHarness:
    """Renders the events of `builder` on demand, by the builder's clock and without a thread."""

    def __init__(self, renderer):
        self.builder = EventBuilder()
        self.store = AppStatusStore({})
        self.renderer = renderer

    def render_frame(self, after_seconds=0):
        self.store.on_events(self.builder.pop_events())
        self.builder.now += after_seconds
        render_active_jobs(self.store, self.renderer, self.builder.now)


class EmulatedTerminal:
    """A real pseudo-terminal, with an emulator that computes its screen."""

    def __init__(self, row_count=9, column_count=80):
        self._master_fd, slave_fd = pty.openpty()
        fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", row_count, column_count, 0, 0))
        self.file = open(slave_fd, "w", encoding="utf-8")  # noqa: SIM115
        self._screen = pyte.Screen(column_count, row_count)
        self._stream = pyte.ByteStream(self._screen)

    def write(self, text):
        print(text, end="", file=self.file, flush=True)

    def read_rows(self):
        # The NUL byte marks the end of the output so far.
        self.write("\0")
        output = b""
        while b"\0" not in output:
            output += os.read(self._master_fd, 65536)
        self._stream.feed(output)
        return [row.rstrip() for row in self._screen.display]

    def close(self):
        self.file.close()
        os.close(self._master_fd)


@pytest.fixture
def terminal():
    terminal = EmulatedTerminal()
    yield terminal
    terminal.close()


def test_short_job_renders_nothing(terminal):
    output = io.StringIO()
    for console in (ConsoleHarness(LineRenderer(output)), ConsoleHarness(BarRenderer(terminal.file))):
        console.builder.start_job(2)
        console.render_frame(after_seconds=0.4)
        console.builder.end_job()
        console.render_frame(after_seconds=5)
    assert output.getvalue() == ""
    assert not any(terminal.read_rows())


def test_lines_are_written_at_the_start_every_ten_seconds_and_at_the_end():
    output = io.StringIO()
    console = ConsoleHarness(LineRenderer(output))
    console.builder.start_job(3)
    console.builder.run_task(0, 0)
    console.render_frame(after_seconds=2)
    console.render_frame(after_seconds=9)
    console.builder.run_task(1, 0, "failed")
    console.render_frame(after_seconds=1)
    console.builder.end_job(error="error")
    console.render_frame(after_seconds=30)
    console.render_frame()
    assert output.getvalue().splitlines() == [
        "[Stage 0] running: 1/3 tasks, 2.0 s (collect at job.py:3)",
        "[Stage 0] running: 1/3 tasks, 1 failed, 12.0 s (collect at job.py:3)",
        "[Stage 0] failed: 1/3 tasks, 1 failed, 12.0 s (collect at job.py:3)",
    ]


def test_program_output_scrolls_intact_above_the_bars(terminal):
    console = ConsoleHarness(BarRenderer(terminal.file))
    terminal.write("".join(f"old {index}\n" for index in range(20)) + "half a ")
    console.builder.start_job(4, name="first")
    console.builder.run_task(0, 0)
    console.render_frame(after_seconds=1)
    terminal.write("line\n" + "".join(f"new {index}\n" for index in range(3)))
    assert terminal.read_rows()[-6:] == [
        *("half a line", "new 0", "new 1", "new 2", ""),
        f"Stage 0   {'█' * 6}{'░' * 18} 1/4 tasks, 1.0 s  first",
    ]

    console.builder.end_job()
    terminal.write("the result\n")
    console.render_frame()
    assert terminal.read_rows()[-7:] == ["half a line", "new 0", "new 1", "new 2", "the result", "", ""]
    terminal.write("the whole screen\nscrolls again\n")
    assert terminal.read_rows()[-3:] == ["the whole screen", "scrolls again", ""]


def test_bars_use_at_most_a_third_of_the_screen_even_with_control_characters_in_names(terminal):
    console = ConsoleHarness(BarRenderer(terminal.file))
    terminal.write("text\n")
    for _ in range(10):
        console.builder.start_job(1, name="\x1b[2J\n" + "long " * 40)
    console.render_frame(after_seconds=1)
    assert [row[:5] for row in terminal.read_rows()] == ["text", *[""] * 5, *["Stage"] * 3]
    console.renderer.render_frame([], 0)


def test_terminal_is_reset_when_the_driver_is_killed(terminal):
    program = """
import os, signal, sys
from sparkish.status.records import StageRecord
from sparkish.ui.console.renderers import BarRenderer

renderer = BarRenderer(sys.stdout)
renderer.render_frame([StageRecord(0, 0, 0, "count", 4, [], "default", [], 0)], 1)
sys.stdin.read()
os.killpg(0, signal.SIGKILL)
"""
    streams = {"stdin": subprocess.PIPE, "stdout": terminal.file, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **streams) as driver:
        wait_until(lambda: terminal.read_rows()[-1].startswith("Stage 0") or driver.poll() is not None)
        assert driver.poll() is None
        # Standard error stays open until the driver's cleanup process has exited too.
        driver.communicate()
    assert driver.returncode == -signal.SIGKILL
    assert not any(terminal.read_rows())
    terminal.write("\n" * 20 + "prompt")
    assert terminal.read_rows()[-1] == "prompt"


class WriteOnlyStream:
    """Like a logger that replaces standard error, it has no `isatty`."""

    def write(self, text):
        pass

    def flush(self):
        pass


class EditorConsole(io.StringIO):
    """Like IDLE's console, it reports that it is a terminal but has no file descriptor."""

    def isatty(self):
        return True


@pytest.mark.parametrize("stream_type", [WriteOnlyStream, EditorConsole])
def test_replacement_for_standard_error_gets_the_line_renderer(stream_type, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    progress = start_console_progress(AppStatusStore({}), stream_type())
    progress.close()
    assert isinstance(progress._renderer, LineRenderer)


def test_console_retains_nothing_of_ended_jobs():
    console = ConsoleHarness(LineRenderer(io.StringIO()))
    for _ in range(100):
        console.builder.start_job(1)
        console.render_frame(after_seconds=2)
        assert len(console.renderer._reported_stages) == 1
        console.builder.end_job()
    console.render_frame()
    assert console.renderer._reported_stages == {}
    assert console.store.get_active_jobs() == []


def test_blocked_renderer_delays_the_action_but_not_the_scheduler(monkeypatch):
    class BlockedRenderer:
        min_job_seconds = 0.0

        def render_frame(self, stages, now):
            is_writable.wait()
            frames.append(stages)

    monkeypatch.setattr("sparkish.ui.console.progress._FRAME_INTERVAL_SECONDS", 3600)
    is_writable, frames = threading.Event(), []
    store = AppStatusStore({})
    progress = ConsoleProgress(store, BlockedRenderer())
    store.on_events([JobStarted(0, 0, "job", [], "default"), JobEnded(0, 0, "succeeded")])
    assert frames == []
    is_writable.set()
    progress.wait_for_output()
    assert frames == [[]]
    progress.close()
