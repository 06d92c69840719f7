"""Findings about how the program ended, and about the failures that occurred before that."""

from collections.abc import Iterator
from heapq import nsmallest

from sparkish.status.history import AppSnapshot
from sparkish.status.records import JobRecord
from sparkish.ui.formatting import format_count, format_duration, format_first_line
from sparkish.ui.web.summary import MAX_FINDINGS_PER_TYPE, AppSummary, Finding

_MAX_LISTED_TASKS = 5
# A shorter exception message could match a job's error by coincidence.
_MIN_MATCHED_LENGTH = 16


def find_outcome(summary: AppSummary) -> Iterator[Finding]:
    """Report how the program ended, unless it is running."""
    duration, error = format_duration(summary.elapsed_seconds), format_first_line(summary.error or "")
    match summary.state:
        case "succeeded":
            yield Finding("note", f"The program succeeded after {duration}")
        case "failed" | "interrupted":
            verb = "failed" if summary.state == "failed" else "was interrupted"
            title = f"The program {verb} after {duration}"
            if summary.exit_code is not None:
                title += f", with exit code {summary.exit_code}"
            job = next((job for job in reversed(summary.jobs) if _is_fatal(job, summary)), None)
            yield Finding("error", title, error, _find_failed_stage_id(job, summary) if job else None)
        case "stopped":
            detail = "The program's outcome is not recorded."
            if error:
                detail += f" It was handling {error}"
            yield Finding(
                "warning" if error else "note", f"The SparkContext stopped after {duration}", detail
            )
        case "lost":
            detail = (
                "It recorded no exit, as after SIGKILL, an out-of-memory kill or the loss of its node. "
                "A driver that is suspended, or in C code that holds the GIL, also records nothing."
            )
            yield Finding("error", f"The driver was lost after {duration}", detail)
        case "incomplete":
            detail = "The driver was killed or is still running, or the log is truncated."
            yield Finding("error", f"The event log ends after {duration}", detail)


def find_interrupted_work(snapshot: AppSnapshot, summary: AppSummary) -> Iterator[Finding]:
    """Name the jobs and the longest tasks that were running when the application ended."""
    if summary.state == "running":
        return
    jobs, tasks = [job for job in summary.jobs if job.end_time is None], snapshot.running_tasks
    if not jobs:
        if summary.state in ("lost", "incomplete") and summary.jobs:
            idle_duration = format_duration(summary.time_breakdown.after_jobs_seconds)
            job = max(summary.jobs, key=lambda job: job.end_time or 0)
            detail = f"Job {job.id} ({job.name}) had ended {idle_duration} earlier."
            yield Finding("note", "No job was running at the end", detail)
        return
    stage_names = {stage.id: stage.name for stage in summary.stages}
    longest_tasks = nsmallest(_MAX_LISTED_TASKS, tasks, key=lambda task: task.time)
    lines = [f"Job {job.id}: {_get_job_label(job)}" for job in jobs[:MAX_FINDINGS_PER_TYPE]]
    lines += [
        f"Partition {task.partition} of stage {task.stage_id}"
        + (f" ({stage_names[task.stage_id]})" if task.stage_id in stage_names else "")
        + f", for {format_duration(snapshot.get_running_seconds(task))}"
        + f" on {summary.describe_executor(task.executor_id)}"
        for task in longest_tasks
    ]
    yield Finding(
        "warning",
        f"{format_count(len(jobs), 'job')} and {format_count(len(tasks), 'task')} were running at the end",
        "\n".join(lines),
        longest_tasks[0].stage_id if longest_tasks else None,
    )


def find_failed_jobs(summary: AppSummary) -> Iterator[Finding]:
    """Report the latest failed jobs. Only one that ended the program, or may have, is an error."""
    failed_jobs = [job for job in reversed(summary.jobs) if job.outcome == "failed"]
    failed_jobs.sort(key=lambda job: not _is_fatal(job, summary))
    del failed_jobs[MAX_FINDINGS_PER_TYPE:]
    for job in failed_jobs:
        detail, is_error = format_first_line(job.error or ""), _is_fatal(job, summary)
        if is_error:
            detail += "\nThis failure ended the program."
        elif summary.state == "succeeded" or _has_later_job(job, summary):
            detail += "\nThe program continued after this failure."
        else:
            is_error = summary.state == "stopped"
        title = f"Job {job.id} failed: {_get_job_label(job)}"
        yield Finding("error" if is_error else "warning", title, detail, _find_failed_stage_id(job, summary))
    if omitted_count := summary.job_count_by_outcome.get("failed", 0) - len(failed_jobs):
        yield Finding(
            "warning", f"{format_count(omitted_count, 'other job' if failed_jobs else 'job')} failed"
        )


def find_lost_executors(summary: AppSummary) -> Iterator[Finding]:
    """Report executors that crashed or whose removal failed a task, but not those removed while idle."""
    executors = [
        executor
        for executor in summary.executors
        if executor.removal_reason and (executor.app_fault or executor.has_lost_tasks)
    ]
    if executors:
        executors.sort(key=lambda executor: executor.end_time or 0)
        lines = [
            f"Executor {executor.id}{f' on {executor.host}' if executor.host else ''}: "
            + format_first_line(executor.removal_reason or "")
            for executor in executors[-MAX_FINDINGS_PER_TYPE:]
        ]
        yield Finding("warning", f"{format_count(len(executors), 'executor')} lost", "\n".join(lines))


def find_retried_errors(summary: AppSummary) -> Iterator[Finding]:
    """Report task errors that did not fail their stage. Lost executors and shuffle data have own findings."""
    # The latest attempt of a stage decides.
    has_failed = {stage.id: stage.error is not None for stage in summary.stages}
    failures = [
        failure
        for failure in summary.failures
        if failure.outcome == "failed" and not has_failed.get(failure.stage_id)
    ]
    if not failures:
        return
    failures.sort(key=lambda failure: -failure.attempt_count)
    lines = [
        f"{failure.attempt_count:,} in stage {failure.stage_id}"
        f"{', such as' if failure.has_other_messages else ':'} {format_first_line(failure.error)}"
        for failure in failures[:MAX_FINDINGS_PER_TYPE]
    ]
    if (
        other_count := summary.totals.failed_count
        - sum(failure.attempt_count for failure in failures[: len(lines)])
    ) > 0:
        lines.append(f"{other_count:,} more: see Failures.")
    title = f"{format_count(summary.totals.failed_count, 'task attempt')} failed"
    yield Finding("warning", title, "\n".join(lines), failures[0].stage_id)


def find_resubmitted_stages(summary: AppSummary) -> Iterator[Finding]:
    if not (resubmissions := [stage for stage in summary.stages if stage.attempt]):
        return
    errors = {(stage.id, stage.attempt): stage.error for stage in summary.stages}
    lines = [
        f"Stage {stage.id}, for {format_count(stage.task_count, 'task')}: "
        + format_first_line(errors.get((stage.id, stage.attempt - 1)) or "its shuffle output was missing")
        for stage in resubmissions[:MAX_FINDINGS_PER_TYPE]
    ]
    title = f"{format_count(len({stage.id for stage in resubmissions}), 'stage')} resubmitted"
    yield Finding("warning", title, "\n".join(lines), resubmissions[0].id)


def _get_job_label(job: JobRecord) -> str:
    return format_first_line(job.description or job.name)


def _is_fatal(job: JobRecord, summary: AppSummary) -> bool:
    """Return whether the program's exception is, or is chained to, the one that `job` raised."""
    if summary.state != "failed" or job.outcome != "failed" or not job.error:
        return False
    # An RDD action's exception has the job's error, which names the stage, as a note or as its message.
    if job.error.partition("\n")[0] in (summary.traceback or ""):
        return True
    # A DataFrame action raises another exception type, with the message of the task's exception.
    message = (summary.error or "").partition(": ")[2].rsplit(" (", 1)[0]
    return len(message) >= _MIN_MATCHED_LENGTH and message in job.error and not _has_later_job(job, summary)


def _has_later_job(job: JobRecord, summary: AppSummary) -> bool:
    """Return whether another job started after `job` had ended."""
    last_job = summary.jobs[-1]
    return last_job is not job and job.end_time is not None and last_job.start_time >= job.end_time


def _find_failed_stage_id(job: JobRecord, summary: AppSummary) -> int | None:
    """Return the stage whose failure failed `job`. The job's other running stages were cancelled with it."""
    stages = [stage for stage in summary.stages if stage.error and stage.id in job.stage_ids]
    stage = max(reversed(stages), key=lambda stage: stage.totals.failed_count, default=None)
    return stage.id if stage else None
