"""The running jobs and tasks in a driver's progress report."""

from sparkish.model.events import ApplicationStarted, ExecutorAdded, JobStarted, StageSubmitted, TaskStarted
from sparkish.model.locality import Locality
from sparkish.model.stacks import RunningTask
from sparkish.status.progress import ProgressReporter
from sparkish.status.store import AppStatusStore


def test_the_report_has_the_longest_tasks_and_is_constant_during_a_hang():
    store, reporter = AppStatusStore({}), ProgressReporter()
    reporter.attach_store(store)
    store.on_events(
        [
            ApplicationStarted(100, "app", "name", "local", 5000),
            ExecutorAdded(100, "1", "node1", None, 8),
            JobStarted(101, 0, "count at \udcff.py:3", [4], "default"),
            StageSubmitted(101, 4, 0, 0, "map at job.py:2", 8, [], "default"),
            *(TaskStarted(110 - index, index, 4, 0, index, 1, "1", Locality(0)) for index in range(8)),
        ]
    )
    activity = reporter.build_progress().activity
    assert (activity.job_count, activity.job_names, activity.task_count) == (1, ["count at ?.py:3"], 8)
    assert [task.partition for task in activity.longest_tasks] == [7, 6, 5, 4, 3]
    assert activity.longest_tasks[0] == RunningTask(7, 4, "map at job.py:2", 7, 2, "1", "node1", 5003)
    assert reporter.build_progress().activity == activity
