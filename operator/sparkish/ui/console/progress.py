"""The thread that polls the status store and renders the progress of long-running jobs."""

import threading
import time
from collections import deque
from contextlib import suppress
from typing import TextIO

from sparkish.status.records import JobRecord, StageRecord
from sparkish.status.store import AppStatusStore
from sparkish.ui.console.renderers import MAX_BARS, Renderer, create_renderer

_FRAME_INTERVAL_SECONDS = 0.2


class ConsoleProgress:
    """Renders a frame every 0.2 s while a job is running, and sleeps otherwise.

    Only the render thread uses the renderer, so a blocked stream never blocks the scheduler. The scheduler
    thread only sets events, at the start and at the end of a job.
    """

    def __init__(self, store: AppStatusStore, renderer: Renderer) -> None:
        self._store = store
        self._renderer = renderer
        self._is_closed = False
        # Wakes the render thread from its idle wait.
        self._jobs_changed = threading.Event()
        # Requests a frame without the usual interval, because a rendered job has ended.
        self._frame_requested = threading.Event()
        # Clear from that request until the frame has been rendered.
        self._frame_rendered = threading.Event()
        self._frame_rendered.set()
        store.add_job_observer(self._handle_job_change)
        self._thread = threading.Thread(target=self._run_render_loop, name="sparkish-progress", daemon=True)
        self._thread.start()

    def wait_for_output(self) -> None:
        """Block an action's thread, so that the program's next output follows the job's last frame."""
        if not self._frame_rendered.is_set() and not self._frame_rendered.wait(_FRAME_INTERVAL_SECONDS):
            # The stream is blocked or closed. Later actions must not wait for this frame again.
            self._frame_rendered.set()

    def close(self) -> None:
        self._is_closed = True
        self._jobs_changed.set()
        self._frame_requested.set()
        self._thread.join()

    def _handle_job_change(self, job: JobRecord) -> None:
        if not self._jobs_changed.is_set():
            self._jobs_changed.set()
        if job.end_time is not None and job.end_time - job.start_time >= self._renderer.min_job_seconds:
            self._frame_rendered.clear()
            self._frame_requested.set()

    def _run_render_loop(self) -> None:
        # If standard error has been closed, progress stops without an error.
        with suppress(OSError, ValueError):
            while not self._is_closed:
                if is_requested := self._frame_requested.wait(_FRAME_INTERVAL_SECONDS):
                    self._frame_requested.clear()
                self._jobs_changed.clear()
                was_idle = not self._store.get_active_jobs()
                render_active_jobs(self._store, self._renderer, time.monotonic())
                if is_requested:
                    self._frame_rendered.set()
                if was_idle and not self._is_closed:
                    self._jobs_changed.wait()
            self._renderer.render_frame([], self._store.get_elapsed_seconds(time.monotonic()))


def start_console_progress(store: AppStatusStore, stream: TextIO) -> ConsoleProgress:
    return ConsoleProgress(store, create_renderer(stream))


def render_active_jobs(store: AppStatusStore, renderer: Renderer, clock_time: float) -> None:
    """Render the last `MAX_BARS` stages of each job that has been running for `renderer.min_job_seconds`."""
    now = store.get_elapsed_seconds(clock_time)
    stages_by_job: dict[int, deque[StageRecord]] = {
        job.id: deque(maxlen=MAX_BARS)
        for job in store.get_active_jobs()
        if now - job.start_time >= renderer.min_job_seconds
    }
    if stages_by_job:
        for stage in store.get_stages():
            if stage.job_id in stages_by_job:
                stages_by_job[stage.job_id].append(stage)
    renderer.render_frame([stage for stages in stages_by_job.values() for stage in stages], now)
