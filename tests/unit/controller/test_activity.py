"""`status.running`, and what a `DeadlineExceeded` message says was running."""

from datetime import timedelta

from msgspec.structs import replace

from sparkish.model.stacks import RunningTask
from sparkish.wire.manager import Activity, Progress
from tests.unit.controller.harness import START_TIME, AppHarness, build_terminated_state

TASK = RunningTask(9, 2, "map at job.py:7", 3, 1, "1", "n3", START_TIME.timestamp() + 10.5)
HUNG_PROGRESS = Progress(executors_ready=2, activity=Activity(1, ["collect at job.py:9"], 4, [TASK]))


def start_app(progress, **spec):
    harness = AppHarness(activeDeadlineSeconds=100, **spec).start_app()
    harness.driver_session.progress = progress
    return harness


def get_deadline_detail(harness):
    assert harness.reconcile_app(after_seconds=100).get_reason() == "DeadlineExceeded"
    assert harness.status.running is None
    return harness.get_message().removeprefix(
        "The app was active for longer than spec.activeDeadlineSeconds (100). "
    )


def test_the_status_of_a_hung_app_does_not_change():
    harness = start_app(HUNG_PROGRESS)
    status = harness.reconcile_app().status
    assert (status.running.task_count, status.running.tasks[0].call_site) == (4, "map at job.py:7")
    assert harness.reconcile_app(after_seconds=20).status == status


def test_the_deadline_names_the_running_tasks():
    assert get_deadline_detail(start_app(HUNG_PROGRESS)) == (
        "4 tasks were running, the longest: "
        "stage 2 (map at job.py:7), partition 3, attempt 1, on executor 1 (n3) for 90 s."
    )


def test_the_report_of_a_silent_driver_is_marked_as_stale():
    harness = start_app(HUNG_PROGRESS)
    harness.driver_session.progress_time = report_time = START_TIME + timedelta(seconds=15)
    assert harness.reconcile_app(after_seconds=15).status.running.stale_since is None
    assert harness.requeue_after == 20
    assert harness.reconcile_app(after_seconds=20).status.running.stale_since == report_time
    detail = get_deadline_detail(harness)
    assert detail.startswith("Its driver had not reported for 120 s")
    assert detail.endswith("on executor 1 (n3) for 5 s.")


def test_a_restarted_operator_uses_the_stored_tasks():
    harness = start_app(HUNG_PROGRESS).reconcile_app()
    harness.driver_sessions.clear()
    assert "stage 2 (map at job.py:7)" in get_deadline_detail(harness)


def test_the_deadline_says_that_no_job_was_running():
    harness = start_app(Progress(jobs_succeeded=3, activity=Activity()))
    assert get_deadline_detail(harness).startswith("No job was running, after 3 had ended")


def test_the_deadline_says_that_a_job_waited_for_executors():
    harness = start_app(Progress(activity=Activity(1, ["count at job.py:2"]))).reconcile_app()
    assert get_deadline_detail(harness).startswith(
        "1 job was waiting for executors: count at job.py:2. Starting: 0 of 2 desired executors"
    )


def test_the_deadline_says_why_the_script_had_not_started():
    harness = AppHarness(activeDeadlineSeconds=100).create_pods()
    assert get_deadline_detail(harness).startswith(
        "Its script had not started. Starting: Waiting for the driver pod"
    )


def test_a_deadline_between_attempts_keeps_the_last_failure():
    harness = start_app(HUNG_PROGRESS, backoffLimit=1)
    harness.set_container_state(harness.driver_pod, build_terminated_state(137, "OOMKilled"), phase="Failed")
    assert (harness.reconcile_app().status.state, harness.status.running) == ("Retrying", None)
    reason = harness.status.attempt.end_reason
    assert f"waiting for a retry, after attempt 1 had ended with {reason}: " in get_deadline_detail(harness)


def test_a_driver_of_the_first_release_is_not_described_as_idle():
    assert get_deadline_detail(start_app(Progress())) == "Its driver had not reported what it was running."


def test_a_report_is_bounded():
    tasks = [
        replace(TASK, call_site="x" * 9000, host="h" * 9000, partition=2**63, start_unix_time=start_time)
        for start_time in (float("nan"), float("inf"), -1e30) * 9
    ]
    harness = start_app(Progress(activity=Activity(-1, ["y" * 9000] * 99, 1, tasks))).reconcile_app()
    assert len(repr(harness.status.running)) < 5000
    assert harness.status.running.tasks[0].partition == 2**63 - 1
