"""The details that `AppStatusStore` retains only for the web view: ended tasks, failures and executors.

Times are seconds since the application started, except in task events, which keep the scheduler's clock.
The encoded field names of `ExecutorRecord` are keys of the web view's `/run.json`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from sparkish.model.events import (
    FAILED_TASK_OUTCOMES,
    ApplicationEnded,
    ApplicationStarted,
    ExecutorAdded,
    ExecutorRemoved,
    TaskEnded,
    TaskStarted,
)
from sparkish.model.usage import AppUsage
from sparkish.settings.ui import RETAINED_JOBS, RETAINED_STAGES, RETAINED_TASKS
from sparkish.status.failures import FailureGroup, FailureIndex
from sparkish.status.queries import QueryHistory, QuerySnapshot
from sparkish.status.records import AppState, JobRecord, StageRecord, truncate_text
from sparkish.status.task_metrics import (
    TaskSkew,
    TaskTotals,
    compute_skew,
    merge_totals,
    sum_tasks_by_executor,
)
from sparkish.status.time_accounting import TimeAccount
from sparkish.status.usage import ProcessUsage, UsageTracker

Record = TypeVar("Record", JobRecord, StageRecord)

_MAX_WARNINGS = 20
_MAX_EXECUTORS = 2000
# Replaces the executor ID or the pool of a total whose executor or stage has been evicted.
_UNKNOWN = ""


class StageHistory(Struct):
    """A stage attempt with its ended tasks."""

    record: StageRecord
    tasks: list[TaskEnded] = []
    # Aggregates of the tasks that were evicted from `tasks`.
    evicted_totals: TaskTotals | None = None
    evicted_skew: TaskSkew | None = None


class ExecutorRecord(Struct, frozen=True):
    id: str
    host: str
    zone: str | None
    cores: int
    slot_count: int = field(name="slots")
    start_time: float = field(name="start")
    # The remaining fields are set when the executor is removed.
    end_time: float | None = field(default=None, name="end")
    removal_reason: str | None = field(default=None, name="reason")
    app_fault: bool = False
    # Whether its loss failed a running task.
    has_lost_tasks: bool = False


class AppSnapshot(Struct):
    """A copy of an `AppHistory` that later events do not change. Lists are ordered oldest first."""

    application: ApplicationStarted
    # False until `ApplicationStarted`. `application` is a placeholder until then.
    has_started: bool
    state: AppState
    # The latest `ApplicationEnded`, which has the program's exit code and exception.
    end: ApplicationEnded | None
    # The duration of an ended application, and otherwise the time of the latest event or of the snapshot.
    elapsed_seconds: float
    time_account: TimeAccount
    job_count_by_outcome: dict[str, int]
    jobs: list[JobRecord]
    stages: list[StageHistory]
    executors: list[ExecutorRecord]
    # In an application that is not running, the tasks that its driver's death interrupted.
    running_tasks: list[TaskStarted]
    # Totals of evicted tasks, by executor ID and pool.
    evicted_totals: dict[tuple[str, str], TaskTotals]
    failures: list[FailureGroup]
    warnings: list[str]
    usage: AppUsage
    process_usage: list[ProcessUsage]
    queries: QuerySnapshot

    @property
    def has_ended(self) -> bool:
        return self.end is not None

    def get_running_seconds(self, task: TaskStarted) -> float:
        """Return how long `task`, one of `running_tasks`, has been running."""
        return max(0, self.application.time + self.elapsed_seconds - task.time)


class AppHistory:
    """Retains ended tasks and the jobs and stages most useful for diagnosis, in bounded memory.

    Only `AppStatusStore` calls it, under the store's lock. Job and stage records are the store's own objects,
    and this class only decides how long the web view retains them.

    Invariants:
    - Every ended task is either in one `StageHistory.tasks` or summed in `_evicted_totals`.
    - `add_task` runs on the scheduler thread, so it only appends. Tasks are summed at eviction, in batches,
      or by the reader of a snapshot.
    - Jobs and stages are evicted when another starts. The program waits for an end to be handled.
    """

    def __init__(self, conf: Mapping[str, str]) -> None:
        self._max_jobs = RETAINED_JOBS.read(conf)
        self._max_stages = RETAINED_STAGES.read(conf)
        self._max_tasks = RETAINED_TASKS.read(conf)
        self._application = ApplicationStarted(time=0, app_id="", name="", master="", unix_time=0)
        self._has_started = False
        self._end: ApplicationEnded | None = None
        self._elapsed_seconds = 0.0
        self._time_account = TimeAccount()
        self._job_count_by_outcome: Counter[str] = Counter()
        self._jobs: dict[int, JobRecord] = {}
        # By stage ID and attempt number.
        self._stages: dict[tuple[int, int], StageHistory] = {}
        self._executors: dict[str, ExecutorRecord] = {}
        self._retained_task_count = 0
        self._evicted_totals: defaultdict[tuple[str, str], TaskTotals] = defaultdict(TaskTotals)
        self._failures = FailureIndex()
        # An ordered set.
        self._warnings: dict[str, None] = {}
        self.queries = QueryHistory(conf)

    def build_snapshot(self, running_tasks: list[TaskStarted], usage: UsageTracker) -> AppSnapshot:
        return AppSnapshot(
            usage=usage.build_usage(),
            process_usage=usage.list_processes(),
            application=self._application,
            has_started=self._has_started,
            state="running" if self._end is None else self._end.outcome or "stopped",
            end=self._end,
            elapsed_seconds=self._elapsed_seconds,
            time_account=self._time_account.build_copy(),
            job_count_by_outcome=dict(self._job_count_by_outcome),
            jobs=[replace(job) for job in self._jobs.values()],
            stages=[
                replace(stage, record=replace(stage.record), tasks=stage.tasks.copy())
                for stage in self._stages.values()
            ],
            executors=list(self._executors.values()),
            running_tasks=running_tasks,
            evicted_totals={key: copy(totals) for key, totals in self._evicted_totals.items()},
            failures=self._failures.list_groups(),
            warnings=list(self._warnings),
            queries=self.queries.build_snapshot(),
        )

    def start_application(self, event: ApplicationStarted) -> None:
        self._application = event
        self._has_started = True
        self.queries.origin_time = event.time

    def finish_application(self, event: ApplicationEnded) -> None:
        self._advance_time(event.time)
        self._end = event

    def add_warning(self, message: str) -> None:
        self._warnings.pop(message, None)
        self._warnings[message] = None
        if len(self._warnings) > _MAX_WARNINGS:
            del self._warnings[next(iter(self._warnings))]

    def add_job(self, job: JobRecord) -> None:
        self._jobs[job.id] = job
        self._time_account.start_job(job)
        if len(self._jobs) > self._max_jobs:
            for evicted_job in _select_for_eviction(list(self._jobs.values()), self._max_jobs):
                del self._jobs[evicted_job.id]

    def count_job_outcome(self, outcome: str) -> None:
        self._job_count_by_outcome[outcome] += 1

    def finish_job(self, job: JobRecord) -> None:
        assert job.end_time is not None
        self._time_account.finish_job(job.end_time)

    def add_stage(self, record: StageRecord) -> None:
        self._stages[record.id, record.attempt] = StageHistory(record)
        self._time_account.start_stage(record)
        if len(self._stages) > self._max_stages:
            self._evict_stages()

    def launch_stage(self, record: StageRecord) -> None:
        self._time_account.launch_stage(record)

    def finish_stage(self, record: StageRecord) -> None:
        self._time_account.finish_stage(record)

    def add_task(self, task: TaskEnded) -> None:
        if task.error is not None:
            if task.outcome in FAILED_TASK_OUTCOMES:
                self._add_failure(task)
            # The texts are retained once per failure group, not once per task.
            task = replace(task, error=None, traceback=None)
        if (stage := self._stages.get((task.stage_id, task.stage_attempt))) is not None:
            stage.tasks.append(task)
            self._retained_task_count += 1
        else:
            self._add_evicted_tasks([task], _UNKNOWN)

    def add_executor(self, event: ExecutorAdded) -> None:
        start_time = self._get_relative_time(event.time)
        slot_count = event.cores if event.slot_count is None else event.slot_count
        self._time_account.add_executor(event.executor_id, start_time)
        self._executors[event.executor_id] = ExecutorRecord(
            event.executor_id, event.host, event.rack, event.cores, slot_count, start_time
        )

    def finish_executor(self, event: ExecutorRemoved) -> None:
        end_time = self._get_relative_time(event.time)
        self._time_account.remove_executor(event.executor_id, end_time)
        # An executor can crash before it registers.
        executor = self._executors.get(event.executor_id) or ExecutorRecord(
            event.executor_id, host="", zone=None, cores=0, slot_count=0, start_time=end_time
        )
        self._executors[executor.id] = replace(
            executor, end_time=end_time, removal_reason=truncate_text(event.reason), app_fault=event.app_fault
        )
        if len(self._executors) > _MAX_EXECUTORS:
            self._evict_oldest_executor()

    def finish_batch(self, last_event_time: float) -> None:
        """Advance the elapsed time and enforce the task limit, once per batch of events."""
        self._advance_time(last_event_time)
        if self._retained_task_count > self._max_tasks:
            self._evict_oldest_tasks()

    def _advance_time(self, clock_time: float) -> None:
        # A heartbeat comes from another thread, so it can precede an event with an earlier time.
        if self._end is None and (seconds := clock_time - self._application.time) > self._elapsed_seconds:
            self._elapsed_seconds = seconds

    def _get_relative_time(self, clock_time: float) -> float:
        return clock_time - self._application.time

    def _add_failure(self, task: TaskEnded) -> None:
        self._failures.add_failure(task, self._get_relative_time(task.time))
        if task.outcome == "executor-lost" and (executor := self._executors.get(task.executor_id)):
            self._executors[executor.id] = replace(executor, has_lost_tasks=True)

    def _evict_stages(self) -> None:
        tasks_by_pool: defaultdict[str, list[TaskEnded]] = defaultdict(list)
        records = [stage.record for stage in self._stages.values()]
        for record in _select_for_eviction(records, self._max_stages):
            tasks = self._stages.pop((record.id, record.attempt)).tasks
            tasks_by_pool[record.pool] += tasks
            self._retained_task_count -= len(tasks)
        for pool, tasks in tasks_by_pool.items():
            self._add_evicted_tasks(tasks, pool)

    def _evict_oldest_tasks(self) -> None:
        """Evict down to 90% of the limit, so that eviction runs in batches."""
        target_count = self._max_tasks - self._max_tasks // 10
        for stage in self._stages.values():
            if self._retained_task_count <= target_count:
                return
            if tasks := stage.tasks[: self._retained_task_count - target_count]:
                del stage.tasks[: len(tasks)]
                self._retained_task_count -= len(tasks)
                stage.evicted_skew = compute_skew(tasks, stage.evicted_skew)
                stage.evicted_totals = merge_totals(
                    [stage.evicted_totals or TaskTotals(), *self._add_evicted_tasks(tasks, stage.record.pool)]
                )

    def _evict_oldest_executor(self) -> None:
        """Evict the oldest removed executor, and move the totals of evicted executors to `_UNKNOWN`."""
        del self._executors[
            next(executor.id for executor in self._executors.values() if executor.end_time is not None)
        ]
        for executor_id, pool in list(self._evicted_totals):
            if executor_id != _UNKNOWN and executor_id not in self._executors:
                self._evicted_totals[_UNKNOWN, pool].add_totals(self._evicted_totals.pop((executor_id, pool)))

    def _add_evicted_tasks(self, tasks: Iterable[TaskEnded], pool: str) -> Iterable[TaskTotals]:
        """Add `tasks` to `_evicted_totals`, and return their totals per executor."""
        totals_by_executor = sum_tasks_by_executor(tasks)
        for executor_id, totals in totals_by_executor.items():
            self._evicted_totals[executor_id, pool].add_totals(totals)
        return totals_by_executor.values()


def _select_for_eviction(records: Sequence[Record], max_size: int) -> list[Record]:
    """Return the ended records to evict so that about 75% of `max_size` remain. `records` is oldest first.

    Only the older half is eligible. Successful records are evicted before failed ones, and short ones first.
    """
    ended_records = [record for record in records if record.end_time is not None]
    candidates = sorted(
        ended_records[: len(ended_records) // 2 + 1],
        key=lambda record: (record.error is not None, (record.end_time or 0) - record.start_time),
    )
    return candidates[: len(records) - max_size + max_size // 4]
