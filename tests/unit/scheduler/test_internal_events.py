"""The dispatch order of the scheduler's internal events."""

from sparkish.scheduler.interfaces import JobFailure, TaskSet
from sparkish.scheduler.internal_events import (
    ExecutorFailureLimitExceeded,
    ExecutorRemovalRequested,
    ExecutorsChanged,
    InternalEventQueue,
    Priority,
    TaskSetAborted,
)

TASK_SET_ABORTED = TaskSetAborted(TaskSet(0, 0, 0, 0, [0], 1, b"", {}, 0), JobFailure("aborted"))


def pop_all_events(queue, last_priority):
    return list(iter(lambda: queue.pop_event(last_priority), None))


def test_events_are_popped_by_priority_and_then_in_order_of_posting():
    limit_exceeded = ExecutorFailureLimitExceeded(JobFailure("too many failures"))
    removals = [ExecutorRemovalRequested(executor_id, "test") for executor_id in ("e2", "e1")]
    queue = InternalEventQueue()
    for event in (limit_exceeded, removals[0], ExecutorsChanged(), removals[1], TASK_SET_ABORTED):
        queue.post_event(event)
    expected_events = [TASK_SET_ABORTED, *removals, ExecutorsChanged(), limit_exceeded]
    assert pop_all_events(queue, Priority.APPLICATION) == expected_events


def test_events_after_the_last_priority_stay_queued():
    removal = ExecutorRemovalRequested("e1", "test")
    queue = InternalEventQueue()
    queue.post_event(removal)
    queue.post_event(TASK_SET_ABORTED)
    assert pop_all_events(queue, Priority.TASK_SET) == [TASK_SET_ABORTED]
    assert pop_all_events(queue, Priority.APPLICATION) == [removal]
