"""Detects the tasks that exceed `spark.sparkish.task.timeout`, and builds their failure reports.

The agent samples its task slots, so the timeout excludes time in the queue, costs a task nothing, and does
not depend on the driver's thread.
"""

import os
from collections.abc import Callable, Iterable

from sparkish.model.reports import TaskFailed
from sparkish.model.stacks import ProcessStacks
from sparkish.settings.runtime import TASK_TIMEOUT
from sparkish.stacks.formatting import format_stacks

_SAMPLES_PER_TIMEOUT = 10
_MIN_INTERVAL_SECONDS = 0.01
_MAX_INTERVAL_SECONDS = 1.0
_MAX_TRACEBACK_LENGTH = 32 << 10


class TaskTimeouts:
    """A task's time counts from the first sample that has it, so no task expires early."""

    def __init__(self, timeout_seconds: float, clock: Callable[[], float]) -> None:
        self.interval_seconds = min(
            max(timeout_seconds / _SAMPLES_PER_TIMEOUT, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS
        )
        self._timeout_seconds = timeout_seconds
        self._clock = clock
        # By the ID of each task of the last sample.
        self._start_times: dict[int, float] = {}
        self._expired_task_ids: set[int] = set()

    def select_expired_tasks(self, running_task_ids: Iterable[int]) -> set[int]:
        """Record a sample of the slots. Return the tasks that have expired since the previous one."""
        now = self._clock()
        self._start_times = {task_id: self._start_times.get(task_id, now) for task_id in running_task_ids}
        previous_task_ids = self._expired_task_ids
        self._expired_task_ids = {
            task_id
            for task_id, start_time in self._start_times.items()
            if now - start_time >= self._timeout_seconds
        }
        return self._expired_task_ids - previous_task_ids

    def build_report(self, task_id: int, stacks: ProcessStacks) -> TaskFailed:
        """Return the failure of `task_id`, which is in the last sample. `stacks` are those of its worker."""
        summary = f"TaskTimeout: the task ran for longer than {TASK_TIMEOUT.key} ({self._timeout_seconds:g}s)"
        user_frames = [
            frame for thread in stacks.threads[:1] for frame in thread.frames if frame.origin == "user"
        ]
        if user_frames:
            summary += f" ({os.path.basename(user_frames[-1].path)}, line {user_frames[-1].line_number})"
        text = "\n".join(["The task's stack at the timeout:", *format_stacks(stacks)])
        duration_seconds = self._clock() - self._start_times[task_id]
        return TaskFailed(task_id, duration_seconds, summary, f"{text[:_MAX_TRACEBACK_LENGTH]}\n{summary}\n")
