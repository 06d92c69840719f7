"""Decides, without I/O, a schedule's status and the runs to create and delete.

A run starts exactly once because creating it does not start it: the store hides it from the app reconciler
until `status.lastScheduleTime` has reached its time. A run that is deleted before that write has run nothing,
and is created again. After the write, no run is created for that time.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from sparkish.controller.reconcile.validation import find_validation_error
from sparkish.controller.timers import Timer
from sparkish.controller.types.objects import Pod, SparkishApp
from sparkish.controller.types.schedule import (
    ObservedSchedule,
    RunReference,
    ScheduledSparkishApp,
    ScheduleStatus,
    get_scheduled_time,
)
from sparkish.controller.types.spec import AppSpec
from sparkish.controller.types.status import Cause, Condition, truncate_message
from sparkish.manifest.cron import ScheduleError, Timetable, parse_timetable

# A pod that remains this long after its grace period is on a failed node, and must not block the schedule.
STUCK_POD_TIMEOUT_SECONDS = 120
_ONE_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class ScheduleSnapshot:
    """The inputs of one decision."""

    schedule: ScheduledSparkishApp
    now: datetime
    runs: Sequence[SparkishApp]
    # By run UID, for `runs` and for the deleted runs in `status.active`.
    pods: Mapping[str, Sequence[Pod]]
    # Finished runs that were deleted, as by their TTL, before the status had their outcome.
    deleted_runs: Sequence[SparkishApp] = ()
    # Why the API server rejected the latest create, or None if it did not.
    rejection: str | None = None


@dataclass
class SchedulePlan:
    """`status` is written first. The runs are deleted and created only once it is the stored status."""

    status: ScheduleStatus
    # The Events to record once `status` is written.
    events: list[Cause] = field(default_factory=list)
    runs_to_delete: list[tuple[SparkishApp, Cause]] = field(default_factory=list)
    # The scheduled time of the run to create.
    time_to_run: datetime | None = None
    timers: list[Timer] = field(default_factory=list)


def plan_schedule(snapshot: ScheduleSnapshot) -> SchedulePlan:
    schedule = snapshot.schedule
    plan = SchedulePlan(replace(schedule.status, observed_generation=schedule.metadata.generation))
    _record_runs(snapshot, plan)
    _plan_history_deletions(snapshot, plan)
    observed_schedule = _observe_schedule(snapshot)
    plan.status = replace(plan.status, observed_schedule=observed_schedule, next_schedule_time=None)
    if schedule.is_deleting:
        return plan
    try:
        timetable = _parse_observed_schedule(observed_schedule)
    except ScheduleError as error:
        _set_ready_condition(snapshot, plan, False, Cause("InvalidSchedule", str(error)))
        return plan
    if not schedule.spec.suspend:
        _plan_next_run(snapshot, plan, timetable, _get_cursor(plan.status, observed_schedule))
    _set_ready_condition(snapshot, plan, *_get_readiness(snapshot, plan))
    return plan


def find_first_unstarted_time(schedule: ScheduledSparkishApp) -> datetime | None:
    """Return the first time after the latest run, even if it was missed. None unless a run is expected."""
    status = schedule.status
    if status.observed_schedule is None or status.next_schedule_time is None:
        return None
    timetable = _parse_observed_schedule(status.observed_schedule)
    return timetable.find_next_time(_get_cursor(status, status.observed_schedule))


def _parse_observed_schedule(observed: ObservedSchedule) -> Timetable:
    return parse_timetable(observed.schedule, observed.time_zone, observed.since)


def _get_cursor(status: ScheduleStatus, observed: ObservedSchedule) -> datetime:
    """Return the time up to which no run may be created."""
    return max(observed.since, status.last_schedule_time or observed.since)


def _observe_schedule(snapshot: ScheduleSnapshot) -> ObservedSchedule:
    """Return the schedule in effect. An edit does not start a run for a past time, unless one was due."""
    schedule = snapshot.schedule
    spec, previous = schedule.spec, schedule.status.observed_schedule
    if previous is None:
        return ObservedSchedule(spec.schedule, spec.time_zone, schedule.metadata.creation_timestamp)
    if (previous.schedule, previous.time_zone) == (spec.schedule, spec.time_zone):
        return previous
    since = snapshot.now.replace(microsecond=0)
    if next_time := schedule.status.next_schedule_time:
        since = min(since, next_time - _ONE_SECOND)
    return ObservedSchedule(spec.schedule, spec.time_zone, since)


def _record_runs(snapshot: ScheduleSnapshot, plan: SchedulePlan) -> None:
    """Update the active runs, and the times of the latest run, success and failure."""
    status, now = plan.status, snapshot.now
    scheduled_times = list(filter(None, map(get_scheduled_time, snapshot.runs)))
    # The clock of the previous leader may have been ahead.
    plan.timers += [Timer(time, 0) for time in scheduled_times]
    names = {reference.uid: reference.name for reference in status.active}
    names |= {run.uid: run.name for run in snapshot.runs}
    unfinished_uids = {run.uid for run in snapshot.runs if not run.status.is_finished}
    active = [
        RunReference(name, uid)
        for uid, name in names.items()
        if uid in unfinished_uids or _has_running_pods(snapshot.pods.get(uid, ()), now, plan)
    ]
    runs = [*snapshot.runs, *snapshot.deleted_runs]
    plan.status = replace(
        status,
        active=active,
        active_count=len(active),
        last_schedule_time=_get_latest(status.last_schedule_time, (t for t in scheduled_times if t <= now)),
        last_successful_time=_get_latest(status.last_successful_time, _iter_end_times(runs, "Complete")),
        last_failed_time=_get_latest(status.last_failed_time, _iter_end_times(runs, "Failed")),
    )
    for run in runs:
        end_time = run.status.completion_time
        recorded_time = (
            status.last_failed_time if run.status.state == "Failed" else status.last_successful_time
        )
        if end_time and (recorded_time is None or end_time > recorded_time):
            condition = run.status.get_condition("Finished")
            detail = f" {condition.reason}: {condition.message}" if condition else ""
            plan.events.append(Cause(f"Run{run.status.state}", f"The run {run.name} has finished.{detail}"))


def _get_latest(recorded_time: datetime | None, times: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, (recorded_time, *times)), default=None)


def _iter_end_times(runs: Iterable[SparkishApp], state: str) -> Iterable[datetime | None]:
    return (run.status.completion_time for run in runs if run.status.state == state)


def _has_running_pods(pods: Iterable[Pod], now: datetime, plan: SchedulePlan) -> bool:
    """Return whether any of `pods` may still run the program. Add the timeout of a terminating one."""
    for pod in pods:
        if pod.has_terminated or not pod.is_scheduled:
            continue
        if pod.metadata.deletion_timestamp is None:
            return True
        # The API server sets `deletionTimestamp` to the end of the grace period.
        timer = Timer(pod.metadata.deletion_timestamp, STUCK_POD_TIMEOUT_SECONDS)
        if not timer.has_expired(now):
            plan.timers.append(timer)
            return True
    return False


def _plan_history_deletions(snapshot: ScheduleSnapshot, plan: SchedulePlan) -> None:
    spec = snapshot.schedule.spec
    limits = {"Complete": spec.successful_runs_history_limit, "Failed": spec.failed_runs_history_limit}
    for state, limit in limits.items():
        runs = [run for run in snapshot.runs if run.status.state == state and not run.is_deleting]
        runs.sort(key=lambda run: (run.metadata.creation_timestamp, run.name), reverse=True)
        plan.runs_to_delete += [
            (run, Cause("RunDeleted", f"Deleted the run {run.name}: the history limit is {limit}."))
            for run in runs[limit:]
        ]


def _plan_next_run(
    snapshot: ScheduleSnapshot, plan: SchedulePlan, timetable: Timetable, cursor: datetime
) -> None:
    """Set `nextScheduleTime`, and run the latest time after `cursor` if it is due and the policy allows."""
    spec, now = snapshot.schedule.spec, snapshot.now
    future_time = timetable.find_next_time(max(cursor, now))
    plan.timers.append(Timer(future_time, 0))
    due_time = timetable.find_latest_time(cursor, now)
    if due_time and spec.starting_deadline_seconds is not None:
        # The deadline includes its last second, so that a value of 0 can be met.
        deadline = Timer(due_time, spec.starting_deadline_seconds + 1)
        plan.timers.append(deadline)
        due_time = None if deadline.has_expired(now) else due_time
    next_time = due_time or future_time
    plan.status = replace(plan.status, next_schedule_time=next_time)
    previous_status = snapshot.schedule.status
    # The status of a new, suspended or invalid schedule has no next time.
    previous_time = previous_status.next_schedule_time or timetable.find_next_time(cursor)
    if cursor < previous_time <= now and previous_time < next_time:
        cause = "a later one is due" if due_time else "spec.startingDeadlineSeconds has passed"
        if previous_status.observed_schedule not in (None, plan.status.observed_schedule):
            cause = "spec.schedule or spec.timeZone was edited"
        time_range = f"from {previous_time.isoformat()} and before {next_time.isoformat()}"
        plan.events.append(Cause("RunMissed", f"Skipped each run {time_range}: {cause}."))
    if due_time is None:
        return
    if spec.concurrency_policy == "Allow" or not plan.status.active:
        plan.time_to_run = due_time
    elif spec.concurrency_policy == "Replace":
        plan.runs_to_delete += [
            (
                run,
                Cause(
                    "RunReplaced", f"Deleted the run {run.name}: the run for {due_time.isoformat()} is due."
                ),
            )
            for run in snapshot.runs
            if not run.status.is_finished and not run.is_deleting
        ]


def _get_readiness(snapshot: ScheduleSnapshot, plan: SchedulePlan) -> tuple[bool, Cause]:
    spec, next_time = snapshot.schedule.spec, plan.status.next_schedule_time
    if message := _find_template_error(snapshot.schedule):
        return False, Cause("InvalidTemplate", f"Each run will fail. In spec.appTemplate: {message}")
    if next_time is None:
        return True, Cause("Suspended", "No run is created while spec.suspend is true.")
    if snapshot.rejection:
        return False, Cause("RunRejected", snapshot.rejection)
    if next_time <= snapshot.now and plan.time_to_run is None:
        active_name = plan.status.active[0].name
        message = (
            f"The next run waits for {active_name} to stop: concurrencyPolicy is {spec.concurrency_policy}."
        )
        return True, Cause("Waiting", message)
    return True, Cause("Scheduled", "Runs are created on schedule.")


def _find_template_error(schedule: ScheduledSparkishApp) -> str | None:
    try:
        return find_validation_error(msgspec.convert(schedule.spec.app_template.spec, AppSpec))
    except msgspec.ValidationError as error:
        return str(error)


def _set_ready_condition(
    snapshot: ScheduleSnapshot, plan: SchedulePlan, is_ready: bool, cause: Cause
) -> None:
    previous, status = snapshot.schedule.status.ready_condition, str(is_ready)
    is_unchanged = previous is not None and previous.status == status
    transition_time = previous.last_transition_time if previous and is_unchanged else snapshot.now
    condition = Condition(
        type="Ready",
        status=status,
        reason=cause.reason,
        message=truncate_message(cause.message),
        observed_generation=snapshot.schedule.metadata.generation,
        last_transition_time=transition_time.replace(microsecond=0),
    )
    plan.status = replace(plan.status, conditions=[condition])
    if cause.reason != "Scheduled" and (previous is None or previous.reason != cause.reason):
        plan.events.append(cause)
