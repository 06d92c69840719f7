"""The one listener that aggregates scheduler events into the status of an application.

`StatusTracker`, the progress report to the cluster manager, the console and the web view all read it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import asdict, replace

from sparkish.model.events import (
    FAILED_TASK_OUTCOMES,
    ApplicationEnded,
    ApplicationStarted,
    Event,
    ExecutorAdded,
    ExecutorRemoved,
    Heartbeat,
    JobEnded,
    JobStarted,
    QueryEvent,
    ResourcesAllocated,
    ResourceUsage,
    SchedulerWarning,
    StageEnded,
    StageResized,
    StageSubmitted,
    TaskEnded,
    TaskStarted,
    TaskStartRetracted,
)
from sparkish.model.usage import AppUsage
from sparkish.settings.ui import RETAINED_JOBS, RETAINED_STAGES
from sparkish.status.records import AppTotals, JobRecord, StageRecord, truncate_text
from sparkish.status.usage import UsageTracker

if TYPE_CHECKING:
    from sparkish.status.history import AppHistory, AppSnapshot

_SCHEDULING_EVENT_TYPES = (
    JobStarted,
    JobEnded,
    StageResized,
    StageSubmitted,
    StageEnded,
    TaskStarted,
    TaskStartRetracted,
    TaskEnded,
)


class AppStatusStore:
    """The jobs, stages, running tasks, executors and totals of one `SparkContext`.

    The thread that creates the context calls `add_job_observer` and `enable_totals` before the first event.
    After that, `on_events` is the only writer. It runs on the scheduler thread, except for the program's
    outcome. Any thread may call the `get_` methods, which hold the lock only to copy. A live record is
    not a copy: its counters, outcome, error and end time can change between two reads.

    Invariants:
    - Memory is bounded. Besides what is active, the store retains the last `spark.ui.retainedJobs` ended jobs
      and the last `spark.ui.retainedStages` ended stage attempts. Totals include evicted records.
    - A task attempt is failed if its outcome is in `FAILED_TASK_OUTCOMES`.
    - An ended task only increments counters, unless `retain_history` is true. In that case an `AppHistory`
      also retains the details that the web view shows.
    """

    def __init__(self, conf: Mapping[str, str], *, retain_history: bool = False) -> None:
        self._max_ended_jobs = RETAINED_JOBS.read(conf)
        self._max_ended_stages = RETAINED_STAGES.read(conf)
        self._lock = threading.Lock()
        # The scheduler's clock at `ApplicationStarted`. The times in records are relative to it.
        self._origin_time = 0.0
        self._origin_unix_time = 0.0
        # The `ApplicationEnded` that has the outcome, or else the latest one.
        self._end: ApplicationEnded | None = None
        self._jobs: dict[int, JobRecord] = {}
        self._active_jobs: dict[int, JobRecord] = {}
        self._ended_job_ids: deque[int] = deque()
        # The latest attempt of each stage, in order of submission.
        self._stages: dict[int, StageRecord] = {}
        self._ended_stages: deque[StageRecord] = deque()
        self._running_tasks: dict[int, TaskStarted] = {}
        self._executors: dict[str, ExecutorAdded] = {}
        # `remaining_task_count` covers only failed jobs here. `get_totals` adds the other stages.
        self._totals = AppTotals()
        self._are_totals_enabled = False
        # By stage ID: a failed attempt, until the stage is resubmitted or no active job needs it.
        self._failed_stages: dict[int, StageRecord] = {}
        # Executors that an earlier context has counted, and that have not registered with this one yet.
        self._inherited_executor_ids: set[str] = set()
        self._job_observers: list[Callable[[JobRecord], None]] = []
        self._usage = UsageTracker()
        self._history: AppHistory | None = None
        if retain_history:
            # Imported here to keep it out of the start of a context without a web view.
            from sparkish.status import history

            self._history = history.AppHistory(conf)

    def add_job_observer(self, observer: Callable[[JobRecord], None]) -> None:
        """Call `observer` whenever a job starts or ends. It runs under the lock, so it must not block."""
        self._job_observers.append(observer)

    def enable_totals(self, previous_store: AppStatusStore | None = None) -> None:
        """Make `get_totals` available. Call this before the first event.

        Totals cost time per task, and only a driver with a cluster manager reads them. They continue those
        of `previous_store`, which belongs to the same driver's previous, stopped context.
        """
        with self._lock:
            self._are_totals_enabled = True
            if previous_store is not None:
                self._totals = previous_store.get_totals()
                self._usage = deepcopy(previous_store._usage)
                self._inherited_executor_ids = {
                    *previous_store._inherited_executor_ids,
                    *previous_store._executors,
                }

    def get_elapsed_seconds(self, clock_time: float) -> float:
        """Convert `clock_time`, a reading of the scheduler's clock, to the time base of the records."""
        return clock_time - self._origin_time

    def get_unix_time(self, clock_time: float) -> float:
        """Convert `clock_time`, a reading of the scheduler's clock, to Unix time."""
        return self._origin_unix_time + self.get_elapsed_seconds(clock_time)

    def get_end_event(self) -> ApplicationEnded | None:
        return self._end

    def get_jobs(self) -> list[JobRecord]:
        """Return the retained jobs, oldest first. The records are live: later events update them."""
        with self._lock:
            return list(self._jobs.values())

    def get_active_jobs(self) -> list[JobRecord]:
        """Return the live records of the running jobs, oldest first."""
        with self._lock:
            return list(self._active_jobs.values())

    def get_job(self, job_id: int) -> JobRecord | None:
        """Return a copy of a job's record, or None if the job is unknown or evicted."""
        with self._lock:
            return copy(self._jobs.get(job_id))

    def get_stages(self) -> list[StageRecord]:
        """Return the live record of each retained stage's latest attempt, in order of submission."""
        with self._lock:
            return list(self._stages.values())

    def get_stage(self, stage_id: int) -> StageRecord | None:
        """Return a copy of the record of a stage's latest attempt, or None if there is none."""
        with self._lock:
            return copy(self._stages.get(stage_id))

    def get_stage_with_running_count(self, stage_id: int) -> tuple[StageRecord, int] | None:
        """Return a stage's latest attempt and its number of running tasks, both read at the same instant."""
        with self._lock:
            if (stage := self._stages.get(stage_id)) is None:
                return None
            running_count = sum(
                task.stage_id == stage_id and task.stage_attempt == stage.attempt
                for task in self._running_tasks.values()
            )
            return copy(stage), running_count

    def get_running_tasks(self) -> list[TaskStarted]:
        with self._lock:
            return list(self._running_tasks.values())

    def get_active_executors(self) -> list[ExecutorAdded]:
        with self._lock:
            return list(self._executors.values())

    def get_totals(self) -> AppTotals:
        """Return a copy of the totals, with the remaining tasks of running and failed stage attempts."""
        assert self._are_totals_enabled, "get_totals requires enable_totals()"
        with self._lock:
            totals = self._totals
            remaining_task_count = (
                totals.remaining_task_count
                + sum(stage.remaining_task_count for stage in self._failed_stages.values())
                + sum(stage.remaining_task_count for stage in self._stages.values() if stage.end_time is None)
            )
            return replace(
                totals,
                succeeded_task_counts=totals.succeeded_task_counts.copy(),
                remaining_task_count=remaining_task_count,
                active_job_count=len(self._active_jobs),
                active_executor_count=len(self._executors),
                executor_count_by_zone=totals.executor_count_by_zone.copy(),
            )

    def get_usage(self, driver_usage: ResourceUsage | None = None) -> AppUsage:
        """Return the usage. It includes `driver_usage`, which can be newer than the context's last event."""
        with self._lock:
            if driver_usage:
                self._usage.record_usage(driver_usage)
            return self._usage.build_usage()

    def get_snapshot(self) -> AppSnapshot:
        """Return a copy of the history, which can be read at length without blocking the scheduler."""
        assert self._history is not None, "get_snapshot requires retain_history=True"
        with self._lock:
            return self._history.build_snapshot(list(self._running_tasks.values()), self._usage)

    def on_events(self, events: Sequence[Event]) -> None:
        """Apply `events` atomically. Task events, the most frequent, bypass the `_HANDLERS` lookup."""
        with self._lock:
            for event in events:
                if self._end is not None and isinstance(event, _SCHEDULING_EVENT_TYPES):
                    # The scheduler runs briefly after the end, which must not change the final state.
                    continue
                if type(event) is TaskStarted:
                    self._running_tasks[event.task_id] = event
                    if (stage := self._stages.get(event.stage_id)) and stage.launch_time is None:
                        self._launch_stage(stage, event)
                elif type(event) is TaskEnded:
                    self._handle_task_ended(event)
                else:
                    _HANDLERS[type(event)](self, event)
            if self._history is not None and events:
                if self._history.queries.is_active:
                    self._history.queries.on_events(events)
                self._history.finish_batch(events[-1].time)

    def _launch_stage(self, stage: StageRecord, task: TaskStarted | TaskEnded) -> None:
        if stage.attempt == task.stage_attempt and stage.end_time is None:
            stage.launch_time = task.time - self._origin_time
            if self._history is not None:
                self._history.launch_stage(stage)

    def _handle_task_ended(self, task: TaskEnded) -> None:
        self._running_tasks.pop(task.task_id, None)
        stage = self._stages.get(task.stage_id)
        if stage is not None and stage.attempt != task.stage_attempt:
            stage = self._find_stage(task.stage_id, task.stage_attempt)
        if stage is not None:
            if stage.launch_time is None:
                self._launch_stage(stage, task)
            if task.outcome == "succeeded":
                stage.succeeded_task_count += 1
            elif task.outcome in FAILED_TASK_OUTCOMES:
                stage.failed_task_count += 1
        self._usage.add_task(task)
        if self._are_totals_enabled:
            self._add_task_to_totals(task)
        if self._history is not None:
            self._history.add_task(task)

    def _find_stage(self, stage_id: int, attempt: int) -> StageRecord | None:
        """Return a retained stage attempt. One that a later attempt has replaced can still have tasks."""
        if (latest_stage := self._stages.get(stage_id)) is None or latest_stage.attempt == attempt:
            return latest_stage
        stages = reversed(self._ended_stages)
        return next((stage for stage in stages if (stage.id, stage.attempt) == (stage_id, attempt)), None)

    def _handle_task_start_retracted(self, event: TaskStartRetracted) -> None:
        self._running_tasks.pop(event.task_id, None)

    def _add_task_to_totals(self, task: TaskEnded) -> None:
        totals = self._totals
        if task.outcome == "succeeded":
            totals.succeeded_task_counts[task.locality] += 1
        elif task.outcome in FAILED_TASK_OUTCOMES:
            totals.failed_task_count += 1
        if (metrics := task.metrics) is not None:
            totals.bytes_read_within_node += metrics.bytes_read_within_node
            totals.bytes_read_within_zone += metrics.bytes_read_within_zone
            totals.bytes_read_across_zones += metrics.bytes_read_across_zones

    def _handle_job_started(self, event: JobStarted) -> None:
        job = self._jobs[event.job_id] = self._active_jobs[event.job_id] = JobRecord(
            event.job_id,
            event.name,
            event.stage_ids,
            event.reused_stage_ids,
            event.pool,
            event.group,
            event.description,
            event.time - self._origin_time,
        )
        if self._history is not None:
            self._history.add_job(job)
        for observer in self._job_observers:
            observer(job)

    def _handle_job_ended(self, event: JobEnded) -> None:
        if event.outcome == "succeeded":
            self._totals.succeeded_job_count += 1
        else:
            self._totals.failed_job_count += 1
        if self._history is not None:
            self._history.count_job_outcome(event.outcome)
        job = self._active_jobs.pop(event.job_id, None)
        if self._failed_stages:
            self._release_failed_stages(has_job_succeeded=event.outcome == "succeeded")
        # An event log that dropped events can lack the job's `JobStarted`.
        if job is None:
            return
        job.outcome, job.error = event.outcome, event.error and truncate_text(event.error)
        job.end_time = event.time - self._origin_time
        self._ended_job_ids.append(job.id)
        if len(self._ended_job_ids) > self._max_ended_jobs:
            del self._jobs[self._ended_job_ids.popleft()]
        if self._history is not None:
            self._history.finish_job(job)
        for observer in self._job_observers:
            observer(job)

    def _release_failed_stages(self, *, has_job_succeeded: bool) -> None:
        """After a job's end, drop the failed attempts that no active job will resubmit."""
        active_stage_ids = {stage_id for job in self._active_jobs.values() for stage_id in job.stage_ids}
        for stage_id in self._failed_stages.keys() - active_stage_ids:
            stage = self._failed_stages.pop(stage_id)
            if not has_job_succeeded:
                # These tasks stay in the total, so that a failed job does not appear complete.
                self._totals.remaining_task_count += stage.remaining_task_count

    def _handle_stage_resized(self, event: StageResized) -> None:
        if (stage := self._find_stage(event.stage_id, event.attempt)) is not None:
            stage.task_count += event.task_count_delta

    def _handle_stage_submitted(self, event: StageSubmitted) -> None:
        self._usage.add_stage(event)
        self._failed_stages.pop(event.stage_id, None)
        self._stages.pop(event.stage_id, None)
        stage = self._stages[event.stage_id] = StageRecord(
            event.stage_id,
            event.attempt,
            event.job_id,
            event.name,
            event.num_tasks,
            event.parent_ids,
            event.pool,
            event.call_sites,
            event.time - self._origin_time,
        )
        if self._history is not None:
            self._history.add_stage(stage)

    def _handle_stage_ended(self, event: StageEnded) -> None:
        stage = self._stages.get(event.stage_id)
        if stage is None or stage.attempt != event.attempt:
            return
        self._usage.finish_stage(event)
        if event.error is not None:
            stage.error = truncate_text(event.error)
            self._failed_stages[stage.id] = stage
        # Set last: the console reads live records without the lock.
        stage.end_time = event.time - self._origin_time
        self._ended_stages.append(stage)
        if len(self._ended_stages) > self._max_ended_stages:
            oldest_stage = self._ended_stages.popleft()
            # A later attempt may have replaced it.
            if self._stages.get(oldest_stage.id) is oldest_stage:
                del self._stages[oldest_stage.id]
        if self._history is not None:
            self._history.finish_stage(stage)

    def _handle_executor_added(self, event: ExecutorAdded) -> None:
        self._usage.add_executor(event)
        self._executors[event.executor_id] = event
        if event.executor_id in self._inherited_executor_ids:
            self._inherited_executor_ids.remove(event.executor_id)
        else:
            counts, zone = self._totals.executor_count_by_zone, event.rack or ""
            counts[zone] = counts.get(zone, 0) + 1
        if self._history is not None:
            self._history.add_executor(event)

    def _handle_executor_removed(self, event: ExecutorRemoved) -> None:
        self._usage.remove_executor(event)
        self._executors.pop(event.executor_id, None)
        if self._history is not None:
            self._history.finish_executor(event)

    def _handle_application_started(self, event: ApplicationStarted) -> None:
        self._origin_time, self._origin_unix_time = event.time, event.unix_time
        if self._history is not None:
            self._history.start_application(event)

    def _handle_application_ended(self, event: ApplicationEnded) -> None:
        if self._end is None:
            self._end_cancelled_tasks(event.time)
            self._usage.finish_context(event)
        elif self._end.outcome is not None:
            return
        self._end = event
        if self._history is not None:
            self._history.finish_application(event)

    def _end_cancelled_tasks(self, end_time: float) -> None:
        """Count the running tasks of ended stage attempts as killed: their reports will not arrive."""
        for task in list(self._running_tasks.values()):
            stage = self._stages.get(task.stage_id)
            if stage is None or stage.attempt != task.stage_attempt or stage.end_time is not None:
                fields = asdict(task)
                fields.update(time=end_time, duration_seconds=end_time - task.time)
                self._handle_task_ended(TaskEnded(**fields, outcome="killed"))

    def _handle_query_event(self, event: QueryEvent) -> None:
        """`QueryHistory` reads the whole batch afterwards, because it also needs the jobs and tasks."""
        if self._history is not None:
            self._history.queries.is_active = True

    def _handle_warning(self, event: SchedulerWarning) -> None:
        if self._history is not None:
            self._history.add_warning(event.message)


_HANDLERS: dict[type[Event], Callable[[AppStatusStore, Any], None]] = {
    # Like every event, it advances the elapsed time.
    Heartbeat: lambda store, event: None,
    TaskStartRetracted: AppStatusStore._handle_task_start_retracted,
    ResourcesAllocated: lambda store, event: store._usage.record_allocation(event),
    ResourceUsage: lambda store, event: store._usage.record_usage(event),
    **dict.fromkeys(get_args(QueryEvent), AppStatusStore._handle_query_event),
    JobStarted: AppStatusStore._handle_job_started,
    JobEnded: AppStatusStore._handle_job_ended,
    StageSubmitted: AppStatusStore._handle_stage_submitted,
    StageResized: AppStatusStore._handle_stage_resized,
    StageEnded: AppStatusStore._handle_stage_ended,
    ExecutorAdded: AppStatusStore._handle_executor_added,
    ExecutorRemoved: AppStatusStore._handle_executor_removed,
    ApplicationStarted: AppStatusStore._handle_application_started,
    ApplicationEnded: AppStatusStore._handle_application_ended,
    SchedulerWarning: AppStatusStore._handle_warning,
}
