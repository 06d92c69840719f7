"""Findings that account for an application's time: the driver, the slowest call site and idle slots."""

import math
from collections.abc import Iterator

from sparkish.status.history import AppSnapshot
from sparkish.status.time_accounting import TimeBreakdown
from sparkish.ui.formatting import format_count, format_duration
from sparkish.ui.web.summary import AppSummary, Finding, StageSummary

# A part of a duration is mentioned if it is at least this fraction of it.
_MIN_SIGNIFICANT_FRACTION = 0.05
_MIN_SIGNIFICANT_SECONDS = 2
# Their jobs compute only some of an RDD's partitions.
_PARTIAL_ACTIONS = ("take at ", "first at ", "isEmpty at ", "lookup at ", "runJob at ", "toLocalIterator at ")


def find_time_breakdown(summary: AppSummary) -> Iterator[Finding]:
    """Divide the application's duration into the wait for executors, the rest of jobs, and the driver."""
    time, elapsed_seconds = summary.time_breakdown, summary.elapsed_seconds
    if not time.job_seconds:
        return
    parts = [
        (time.executor_wait_seconds, "waiting for an executor"),
        (time.job_seconds - time.executor_wait_seconds, "running jobs"),
        (time.driver_seconds, "in the driver with no job"),
    ]
    seconds, activity = max(parts)
    detail = f"Of {format_duration(elapsed_seconds)}: {_format_parts(parts)}."
    if time.driver_seconds > max(_MIN_SIGNIFICANT_SECONDS, elapsed_seconds / 5):
        detail += f"\n{_describe_driver_time(time)}"
    yield Finding("note", f"{seconds / elapsed_seconds:.0%} of the time was spent {activity}", detail)


def find_slowest_call_site(snapshot: AppSnapshot, summary: AppSummary) -> Iterator[Finding]:
    """Report the line of the program whose stages ran longest. A wait for the first slot does not rank."""
    totals_by_label = snapshot.time_account.compute_call_site_totals(summary.elapsed_seconds)
    if not totals_by_label or not (job_seconds := summary.time_breakdown.job_seconds):
        return
    label, totals = max(
        totals_by_label.items(), key=lambda entry: (entry[1].run_seconds, entry[1].elapsed_seconds)
    )
    stages = [stage for stage in summary.stages if stage.name == label]
    longest_stage = max(stages, key=lambda stage: stage.run_seconds, default=None)
    if longest_stage and totals.stage_count == 1:
        subject = f"Stage {longest_stage.id}"
    else:
        subject = f"{format_count(totals.stage_count, 'stage')} of one call site"
    # An event log that dropped events can have a stage without its job.
    seconds = min(totals.elapsed_seconds, job_seconds)
    detail = f"{label}: {format_duration(seconds)} of {format_duration(job_seconds)}"
    if totals.wait_seconds > _MIN_SIGNIFICANT_FRACTION * seconds:
        detail += f", including {format_duration(totals.wait_seconds)} before a task started"
    detail += "."
    if sum(stage.duration_seconds for stage in stages) > 1.001 * totals.elapsed_seconds:
        detail += " Concurrent stages count once."
    other_label, other = max(totals_by_label.items(), key=lambda entry: entry[1].elapsed_seconds)
    if other.elapsed_seconds > totals.elapsed_seconds:
        detail += (
            f"\n{other_label} lasted longer, {format_duration(other.elapsed_seconds)}, "
            f"but {format_duration(other.wait_seconds)} of that was before a task started."
        )
    if longest_stage and len(longest_stage.call_sites) > 1:
        detail += f"\nStage {longest_stage.id} runs {', '.join(longest_stage.call_sites)}."
    verb = "has taken" if totals.stage_count == 1 else "have taken"
    verb = verb if totals.active_count and summary.state == "running" else "took"
    title = f"{subject} {verb} {seconds / job_seconds:.0%} of the time in jobs"
    yield Finding("note", title, detail, longest_stage.id if longest_stage else None)


def find_idle_slots(summary: AppSummary) -> Iterator[Finding]:
    """Report the longest stage if it had too few tasks for the slots, and other stages did not use them."""
    stage = max(summary.stages, key=lambda stage: stage.run_seconds, default=None)
    if stage is None or stage.launch_time is None or stage.attempt or stage.name.startswith(_PARTIAL_ACTIONS):
        return
    # The planner chooses a DataFrame stage's task count, and gives a single task a thread per core.
    if any(step.stage_id == stage.id for query in summary.queries.records for step in query.stages):
        return
    if stage.run_seconds < max(_MIN_SIGNIFICANT_SECONDS, summary.time_breakdown.job_seconds / 5):
        return
    executors = [
        executor
        for executor in summary.executors
        if executor.start_time <= stage.launch_time < (executor.end_time or math.inf)
    ]
    slot_count = sum(executor.slot_count for executor in executors)
    if slot_count < max(1, 2 * stage.task_count):
        return
    core_count = sum(executor.cores for executor in executors)
    # A task with several threads can use more cores than its slot has.
    busy_seconds = sum(
        max(other.totals.duration_seconds / slot_count, other.totals.cpu_seconds / core_count)
        * _compute_overlap_fraction(other, stage)
        for other in summary.stages
    )
    if busy_seconds <= 0.55 * stage.run_seconds:
        title = f"Stage {stage.id} had {format_count(stage.task_count, 'task')} for {slot_count} task slots"
        yield Finding("note", title, "More partitions could use the idle slots.", stage.id)


def _compute_overlap_fraction(stage: StageSummary, other: StageSummary) -> float:
    """Return the fraction of the time that `stage` ran during which `other` ran too."""
    if stage.launch_time is None or other.launch_time is None or not stage.run_seconds:
        return 0
    end_time = min(stage.launch_time + stage.run_seconds, other.launch_time + other.run_seconds)
    return max(0, end_time - max(stage.launch_time, other.launch_time)) / stage.run_seconds


def _format_parts(parts: list[tuple[float, str]]) -> str:
    return ", ".join(f"{format_duration(seconds)} {label}" for seconds, label in parts if seconds > 1e-6)


def _describe_driver_time(time: TimeBreakdown) -> str:
    parts = [
        (time.before_jobs_seconds, "before the first job"),
        (time.between_jobs_seconds, "between jobs"),
        (time.after_jobs_seconds, "after the last job"),
    ]
    description = f"More executors cannot shorten the driver's part: {_format_parts(parts)}."
    if (job := time.job_after_longest_gap) and time.longest_gap_seconds > time.driver_seconds / 5:
        gap = format_duration(time.longest_gap_seconds)
        description += f" The longest gap, {gap}, preceded job {job.id} ({job.name})."
    return description
