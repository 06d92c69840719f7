"""The text of `sparkish status` for running tasks and their stacks."""

from datetime import UTC, datetime

from sparkish.cli.kube.stacks import describe_running_tasks, format_app_stacks
from sparkish.model.stacks import AppStacks, Frame, ProcessStacks, RunningTask, TaskStacks, ThreadStack

NOW = datetime(2030, 1, 1, 0, 5, tzinfo=UTC)
TASK = {"stage": 2, "callSite": "map at a.py:7", "partition": 0, "attempt": 1, "executor": "1", "node": "n3"}


def describe_running(**running):
    defaults = {"jobCount": 1, "jobs": ["count at a.py:9"], "taskCount": 0, "tasks": []}
    return dict(describe_running_tasks({"running": defaults | running}, NOW))


def test_running_tasks_have_their_elapsed_time_until_the_last_report():
    tasks = [TASK | {"startTime": "2030-01-01T00:01:00Z"}]
    assert describe_running(taskCount=9, tasks=tasks) == {
        "Running": "9 tasks, the longest:\n"
        "4 min 0 s, stage 2 (map at a.py:7), partition 0, attempt 1, executor 1 on n3"
    }
    rows = describe_running(taskCount=1, tasks=tasks, staleSince="2030-01-01T00:01:02Z")
    assert "2030-01-01T00:01:02Z" in rows["Stale"]
    assert rows["Running"].startswith("1 task:\n2.0 s, stage 2")


def test_an_app_without_running_tasks_names_its_jobs():
    assert describe_running() == {"Running": "No task of 1 job:\ncount at a.py:9"}
    assert describe_running(jobCount=0) == {"Running": "No job"}
    assert list(describe_running_tasks({}, NOW)) == []


def test_equal_stacks_are_printed_once_and_errors_each_time():
    stacks = ProcessStacks([ThreadStack("MainThread", [Frame("a.py", 7, "parse", "user", "wait()")])])
    error = ProcessStacks(error="Executor 1 has disconnected.")
    tasks = [
        TaskStacks(RunningTask(index, 2, "map at a.py:7", index, 1, "1", "n3", 0), 5, task_stacks)
        for index, task_stacks in enumerate((stacks, stacks, error, error))
    ]
    lines = list(format_app_stacks(AppStacks(ProcessStacks(), tasks, 7)))
    assert lines.count("  >   wait()") == lines.count("  The same stack as stage 2, partition 0.") == 1
    assert lines.count("  No stack. Executor 1 has disconnected.") == 2
    assert lines[-1] == "Not shown: 3 tasks that started later."
