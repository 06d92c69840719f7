"""What an app is running: `status.running`, and its description in a `DeadlineExceeded` message."""

from datetime import UTC, datetime

from msgspec.structs import replace

from sparkish.controller.state.session import DriverSession
from sparkish.controller.timers import Timer
from sparkish.controller.types.status import AppStatus, RunningStatus, RunningTaskStatus, clamp_count
from sparkish.wire.manager import MAX_REPORTED_JOBS, MAX_REPORTED_TASKS, Activity

_MAX_CALL_SITE_LENGTH = 200
_MAX_NAME_LENGTH = 253
_MAX_UNIX_TIME = 2.0**33
# A driver reports every 5 s, unless it is frozen or cut off, or C code holds its GIL.
_STALE_REPORT_SECONDS = 20


def get_stale_report_timer(session: DriverSession) -> Timer | None:
    """Return the timer after which the last report is stale. Release 0.1.0 sends none without a change."""
    if session.progress and session.progress.activity and session.progress_time:
        return Timer(session.progress_time, _STALE_REPORT_SECONDS)
    return None


def update_running_status(status: AppStatus, session: DriverSession, now: datetime) -> AppStatus:
    """Return `status` with the activity in the last report of `session`, if it has one."""
    if session.progress is None or session.progress.activity is None:
        return status
    running = _build_running_status(session.progress.activity)
    if (timer := get_stale_report_timer(session)) and timer.has_expired(now):
        running = replace(running, stale_since=timer.started_at.replace(microsecond=0))
    return replace(status, running=running)


def _build_running_status(activity: Activity) -> RunningStatus:
    """A driver runs user code, so every value is bounded."""
    return RunningStatus(
        job_count=clamp_count(activity.job_count),
        jobs=[name[:_MAX_CALL_SITE_LENGTH] for name in activity.job_names[:MAX_REPORTED_JOBS]],
        task_count=clamp_count(activity.task_count),
        tasks=[
            RunningTaskStatus(
                stage=clamp_count(task.stage_id),
                call_site=task.call_site[:_MAX_CALL_SITE_LENGTH],
                partition=clamp_count(task.partition),
                attempt=clamp_count(task.attempt),
                executor=task.executor_id[:_MAX_NAME_LENGTH],
                node=task.host[:_MAX_NAME_LENGTH],
                # In this order of arguments, NaN becomes 0.
                start_time=datetime.fromtimestamp(
                    int(min(max(0, task.start_unix_time), _MAX_UNIX_TIME)), UTC
                ),
            )
            for task in activity.longest_tasks[:MAX_REPORTED_TASKS]
        ],
    )


def describe_activity(status: AppStatus, now: datetime) -> str:
    """Return sentences on what the app was doing at `now`, according to the driver's last report."""
    attempt, running = status.attempt, status.running
    if attempt and attempt.ended_at:
        cause = f"{attempt.end_reason}: {attempt.end_message}"
        return f"It was waiting for a retry, after attempt {attempt.number} had ended with {cause}"
    if attempt is None or not attempt.is_script_started:
        return f"Its script had not started. {_describe_condition(status, 'Finished')}".rstrip()
    if running is None:
        return "Its driver had not reported what it was running."
    if running.stale_since is None:
        return _describe_running(status, running, now)
    silent_seconds = int((now - running.stale_since).total_seconds())
    return (
        f"Its driver had not reported for {silent_seconds} s: it was frozen or unreachable, or C code held "
        f"its GIL. At its last report: {_describe_running(status, running, running.stale_since)}"
    )


def _describe_running(status: AppStatus, running: RunningStatus, now: datetime) -> str:
    if running.tasks:
        tasks = "; ".join(_describe_task(task, now) for task in running.tasks)
        subject = "1 task was" if running.task_count == 1 else f"{running.task_count} tasks were"
        return (
            f"{subject} running{', the longest' if running.task_count > len(running.tasks) else ''}: {tasks}."
        )
    if not running.job_count:
        ended_count = status.jobs.succeeded + status.jobs.failed
        position = f"after {ended_count} had ended" if ended_count else "and none had been submitted"
        return f"No job was running, {position}: the driver was busy or blocked outside any job."
    subject = "1 job was" if running.job_count == 1 else f"{running.job_count} jobs were"
    if status.executors.ready:
        return f"{subject} active, with no running task: {'; '.join(running.jobs)}."
    cause = _describe_condition(status, "ExecutorsReady")
    return f"{subject} waiting for executors: {'; '.join(running.jobs)}. {cause}".rstrip()


def _describe_task(task: RunningTaskStatus, now: datetime) -> str:
    elapsed_seconds = max(0, int((now - task.start_time).total_seconds()))
    return (
        f"stage {task.stage} ({task.call_site}), partition {task.partition}, attempt {task.attempt}, "
        f"on executor {task.executor} ({task.node}) for {elapsed_seconds} s"
    )


def _describe_condition(status: AppStatus, condition_type: str) -> str:
    condition = status.get_condition(condition_type)
    return f"{condition.reason}: {condition.message}" if condition else ""
