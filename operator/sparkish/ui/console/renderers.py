"""Renders the progress of stages: as bars on a terminal, and as log lines on any other stream."""

import os
from collections.abc import Sequence
from typing import Protocol, TextIO

from sparkish.status.records import StageRecord
from sparkish.ui.formatting import format_duration
from sparkish.util.process import ExitCleanup

MAX_BARS = 6
_BAR_WIDTH = 24
_MAX_NAME_LENGTH = 200
_FIRST_LINE_DELAY_SECONDS = 1.0
_LINE_INTERVAL_SECONDS = 10.0

# Terminal escape sequences.
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_LINE_DOWN = "\x1bD"
# Resets the scrolling region to the whole screen, and erases everything below the cursor.
_RESET_SCREEN = f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}\x1b[J"
# With wrapping off, a row that is too long is truncated.
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"


class Renderer(Protocol):
    # The stages of a job are rendered only after the job has run this long.
    min_job_seconds: float

    def render_frame(self, stages: Sequence[StageRecord], now: float) -> None:
        """Render the live records `stages`. `now` is in seconds since the application started."""


class LineRenderer:
    """Writes a line when a stage attempt is first seen running, every ten seconds, and when it ends."""

    min_job_seconds = 2.0

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        # By stage ID and attempt number: the attempts with a "running" line, and the time of the last line.
        self._reported_stages: dict[tuple[int, int], tuple[StageRecord, float]] = {}

    def render_frame(self, stages: Sequence[StageRecord], now: float) -> None:
        # A stage whose job has ended is no longer in `stages`, but still needs its final line.
        for key, (stage, _) in list(self._reported_stages.items()):
            if stage.end_time is not None:
                del self._reported_stages[key]
                self._write_line(stage, "done" if stage.error is None else "failed", now)
        for stage in stages:
            key = (stage.id, stage.attempt)
            if key in self._reported_stages:
                due_time = self._reported_stages[key][1] + _LINE_INTERVAL_SECONDS
            else:
                due_time = stage.start_time + _FIRST_LINE_DELAY_SECONDS
            if stage.end_time is None and now >= due_time:
                self._reported_stages[key] = (stage, now)
                self._write_line(stage, "running", now)

    def _write_line(self, stage: StageRecord, state: str, now: float) -> None:
        self._stream.write(
            f"[Stage {stage.id}] {state}: {_format_task_counts(stage, now)} ({_sanitize_name(stage.name)})\n"
        )
        self._stream.flush()


class BarRenderer:
    """Draws a bar per stage in the last rows of a terminal, outside its scrolling region, as apt does.

    Output from any process then scrolls above the bars, and no stream has to be intercepted.
    """

    min_job_seconds = 0.5

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        # Resets the terminal if the driver is killed. It is set exactly while bars are on the screen.
        self._exit_cleanup: ExitCleanup | None = None

    def render_frame(self, stages: Sequence[StageRecord], now: float) -> None:
        if not stages and self._exit_cleanup is None:
            return
        terminal_height = os.get_terminal_size(self._stream.fileno()).lines
        visible_stages = _select_visible_stages(stages, min(MAX_BARS, terminal_height // 3))
        frame = _RESET_SCREEN
        if visible_stages:
            frame += _format_bar_region(visible_stages, terminal_height, now)
            if self._exit_cleanup is None:
                self._exit_cleanup = ExitCleanup('printf %s "$0"', _RESET_SCREEN, self._stream)
        # A single write, so that no other output is interleaved with the frame.
        os.write(self._stream.fileno(), frame.encode(self._stream.encoding, "replace"))
        if self._exit_cleanup and not visible_stages:
            self._exit_cleanup.cancel()
            self._exit_cleanup = None


def create_renderer(stream: TextIO) -> Renderer:
    return BarRenderer(stream) if _supports_bars(stream) else LineRenderer(stream)


def _supports_bars(stream: TextIO) -> bool:
    try:
        is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        # A container's terminal may report a height of zero.
        return is_terminal and os.get_terminal_size(stream.fileno()).lines >= 3
    except (AttributeError, OSError, ValueError):
        # A program or an editor may replace standard error with any object that has `write`.
        return False


def _select_visible_stages(stages: Sequence[StageRecord], max_count: int) -> list[StageRecord]:
    """Return up to `max_count` stages in order of submission, preferring running and then recent ones."""
    by_priority = sorted(stages, key=lambda stage: (stage.end_time is not None, -stage.start_time))
    return sorted(by_priority[:max_count], key=lambda stage: stage.start_time)


def _format_bar_region(stages: Sequence[StageRecord], terminal_height: int, now: float) -> str:
    """Return the escape sequence that reserves the last rows of the terminal and draws `stages` in them."""
    last_scrolling_row = terminal_height - len(stages)
    rows = "".join(
        f"\x1b[{row};1H{_format_bar(stage, now)}" for row, stage in enumerate(stages, last_scrolling_row + 1)
    )
    # Moving down and back up scrolls existing output out of the reserved rows.
    scroll_output = f"{_LINE_DOWN * len(stages)}\x1b[{len(stages)}A"
    set_scrolling_region = f"\x1b[1;{last_scrolling_row}r"
    return f"{scroll_output}{_SAVE_CURSOR}{set_scrolling_region}{_WRAP_OFF}{rows}{_WRAP_ON}{_RESTORE_CURSOR}"


def _format_bar(stage: StageRecord, now: float) -> str:
    filled_width = _BAR_WIDTH * _count_completed_tasks(stage) // max(stage.task_count, 1)
    bar = "█" * filled_width + "░" * (_BAR_WIDTH - filled_width)
    return f"Stage {stage.id:<3} {bar} {_format_task_counts(stage, now)}  {_sanitize_name(stage.name)}"


def _format_task_counts(stage: StageRecord, now: float) -> str:
    """Return text such as `15/16 tasks, 1 failed, 2.4 s`."""
    failures = f", {stage.failed_task_count:,} failed" if stage.failed_task_count else ""
    duration = format_duration((now if stage.end_time is None else stage.end_time) - stage.start_time)
    return f"{_count_completed_tasks(stage):,}/{stage.task_count:,} tasks{failures}, {duration}"


def _count_completed_tasks(stage: StageRecord) -> int:
    return stage.task_count - stage.remaining_task_count


def _sanitize_name(name: str) -> str:
    """Replace the control characters of `name`, which a terminal would interpret."""
    return "".join(character if character.isprintable() else " " for character in name[:_MAX_NAME_LENGTH])
