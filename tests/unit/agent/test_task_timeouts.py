"""The agent's detection of tasks that exceed the timeout, with a fake clock."""

from sparkish.model.stacks import ProcessStacks
from sparkish_agent.workers.task_timeouts import TaskTimeouts


def build_sampler(timeout_seconds):
    """Return a `TaskTimeouts`, and a function that samples the given task IDs at the given time."""
    clock_times = [0.0]
    timeouts = TaskTimeouts(timeout_seconds, lambda: clock_times[-1])

    def sample_slots(now, *task_ids):
        clock_times.append(now)
        return timeouts.select_expired_tasks(task_ids)

    return timeouts, sample_slots


def test_a_task_expires_once_and_not_early():
    _, sample_slots = build_sampler(10)
    assert sample_slots(5, 1) == sample_slots(14.9, 1, 2) == set()
    assert sample_slots(15, 1, 2) == {1}
    assert sample_slots(16, 1, 2) == set()
    assert sample_slots(25, 1, 2) == {2}


def test_the_next_task_of_a_slot_starts_at_zero():
    _, sample_slots = build_sampler(10)
    for task_id in range(5):
        assert sample_slots(9 * task_id, task_id) == sample_slots(9 * task_id + 8, task_id) == set()


def test_a_task_without_a_stack_still_fails_and_is_retryable():
    timeouts, sample_slots = build_sampler(90)
    sample_slots(0, 7)
    sample_slots(91, 7)
    report = timeouts.build_report(7, ProcessStacks(error="The process is stopped."))
    assert (report.task_id, report.duration_seconds, report.retryable) == (7, 91, True)
    assert "spark.sparkish.task.timeout (90s)" in report.summary
    assert "No stack. The process is stopped." in report.traceback
