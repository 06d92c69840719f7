"""The events that the scheduler's lower layers post for the layers above them, and their queue.

A component calls only downwards. To reach a layer above, it posts an event, which `Scheduler` dispatches
after the current state change is complete. Listeners never see these events; theirs are in `model.events`.
"""

import heapq
import itertools
from enum import IntEnum
from typing import ClassVar

from msgspec import Struct

from sparkish.model.reports import FetchFailed
from sparkish.scheduler.interfaces import JobFailure, TaskSet


class Priority(IntEnum):
    """The dispatch order of internal events, lowest value first."""

    # First, so that a job fails with its task's own error and not with a later consequence.
    TASK_SET = 0
    EXECUTOR = 1
    DEMAND = 2
    APPLICATION = 3


class _TaskSetEvent(Struct):
    priority: ClassVar[Priority] = Priority.TASK_SET
    task_set: TaskSet


class TaskSetAborted(_TaskSetEvent):
    """The task set was aborted, so the jobs that need its stage must fail."""

    failure: JobFailure


class ShuffleFetchFailed(_TaskSetEvent):
    """A task could not fetch its shuffle input, and its task set is a zombie."""

    report: FetchFailed


class BarrierTaskFailed(_TaskSetEvent):
    """A task of a barrier stage failed or was interrupted, and the stage's other tasks were killed."""

    failure: JobFailure
    # False for an interruption, such as a preempted executor.
    is_app_fault: bool


# A failure that a task retry cannot fix, for the `DAGScheduler`.
TaskSetFailure = TaskSetAborted | ShuffleFetchFailed | BarrierTaskFailed


class ExecutorRemovalRequested(Struct):
    """Exclusion made an executor useless, so the `ExecutorTracker` must remove it for replacement."""

    priority: ClassVar[Priority] = Priority.EXECUTOR
    executor_id: str
    reason: str


class ExecutorsChanged(Struct):
    """An executor was registered, removed or lost, so the `DemandPlanner` must recompute the demand."""

    priority: ClassVar[Priority] = Priority.DEMAND


class ExecutorFailureLimitExceeded(Struct):
    """More than `spark.executor.maxNumFailures` executors failed, so all live and later jobs must fail."""

    priority: ClassVar[Priority] = Priority.APPLICATION
    failure: JobFailure


InternalEvent = TaskSetFailure | ExecutorRemovalRequested | ExecutorsChanged | ExecutorFailureLimitExceeded


class InternalEventQueue:
    """A priority queue of internal events, FIFO within each priority. Only `Scheduler` consumes it."""

    def __init__(self) -> None:
        # (priority, sequence number, event). Public so that per-task code can test it without a call.
        self.heap: list[tuple[Priority, int, InternalEvent]] = []
        self._sequence_numbers = itertools.count()

    def post_event(self, event: InternalEvent) -> None:
        heapq.heappush(self.heap, (event.priority, next(self._sequence_numbers), event))

    def pop_event(self, last_priority: Priority) -> InternalEvent | None:
        """Remove and return the next event, or None if there is none up to and including `last_priority`."""
        if self.heap and self.heap[0][0] <= last_priority:
            return heapq.heappop(self.heap)[2]
        return None
