"""Builds the data of the web view from a snapshot. The encoded field names are the keys of `/run.json`.

Times are seconds since the application started.
"""

from collections import defaultdict
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from sparkish.model.usage import AppUsage
from sparkish.status.failures import FailureGroup
from sparkish.status.history import AppSnapshot, ExecutorRecord, StageHistory
from sparkish.status.queries import QuerySnapshot
from sparkish.status.records import AppState, JobRecord, StageRecord
from sparkish.status.task_metrics import (
    TaskSkew,
    TaskTotals,
    merge_totals,
)
from sparkish.status.time_accounting import TimeBreakdown
from sparkish.status.usage import ProcessUsage
from sparkish.ui.web.sizing import Sizing, suggest_resources
from sparkish.ui.web.stage_cache import StageCache
from sparkish.ui.web.timeline import Timeline, build_timeline

MAX_FINDINGS_PER_TYPE = 3


class Finding(Struct):
    """One diagnosis at the top of the page. `stage_id` is the stage that it links to."""

    level: Literal["error", "warning", "note"]
    title: str
    detail: str = ""
    stage_id: int | None = None


class UnfinishedTask(Struct):
    """A task attempt that is running, or that was killed because its stage failed or was cancelled."""

    partition: int
    seconds: float
    executor_id: str
    is_killed: bool


class StageSummary(StageRecord, kw_only=True):
    """A stage attempt with aggregates of its tasks. `totals` includes the time of running tasks so far."""

    totals: TaskTotals = field(name="work")
    skew: TaskSkew | None
    # An attempt that has not ended lasts until now.
    duration_seconds: float = field(name="seconds")
    # The part of the duration before its first task started.
    wait_seconds: float
    running_count: int = field(name="running")
    slowest_unfinished: UnfinishedTask | None

    @property
    def run_seconds(self) -> float:
        return self.duration_seconds - self.wait_seconds


class AppSummary(Struct):
    """Everything that the page shows. The totals include evicted tasks."""

    app_id: str
    name: str
    master: str
    unix_time: float
    state: AppState
    # These three are from `ApplicationEnded`.
    exit_code: int | None
    error: str | None
    traceback: str | None
    elapsed_seconds: float = field(name="seconds")
    time_breakdown: TimeBreakdown
    job_count_by_outcome: dict[str, int] = field(name="jobs_by_outcome")
    jobs: list[JobRecord]
    stages: list[StageSummary]
    executors: list[ExecutorRecord]
    # Most recent first.
    failures: list[FailureGroup]
    totals: TaskTotals = field(name="work")
    totals_by_executor: dict[str, TaskTotals] = field(name="work_by_executor")
    totals_by_pool: dict[str, TaskTotals] = field(name="work_by_pool")
    timeline: Timeline
    usage: AppUsage
    process_usage: list[ProcessUsage]
    sizing: Sizing
    queries: QuerySnapshot
    findings: list[Finding] = []

    def describe_executor(self, executor_id: str) -> str:
        host = next((executor.host for executor in self.executors if executor.id == executor_id), "")
        return f"executor {executor_id}{f' ({host})' if host else ''}"


def build_summary(snapshot: AppSnapshot, cache: StageCache | None = None, cursor: str = "") -> AppSummary:
    """Aggregate `snapshot`. The result has no findings: `diagnostics` derives them from it.

    `cache` has the aggregates of the store's earlier snapshots. The timeline omits the tasks that the client
    got with `cursor`.
    """
    aggregates = (cache or StageCache()).update_stages(snapshot.stages)
    known_version, next_cursor = (cache.parse_cursor(cursor), cache.cursor) if cache else (0, "")
    executor_parts: defaultdict[str, list[TaskTotals]] = defaultdict(list)
    pool_parts: defaultdict[str, list[TaskTotals]] = defaultdict(list)
    for (executor_id, pool), totals in snapshot.evicted_totals.items():
        executor_parts[executor_id].append(totals)
        pool_parts[pool].append(totals)
    running_tasks: defaultdict[tuple[int, int], list[UnfinishedTask]] = defaultdict(list)
    for task in snapshot.running_tasks:
        running_tasks[task.stage_id, task.stage_attempt].append(
            UnfinishedTask(task.partition, snapshot.get_running_seconds(task), task.executor_id, False)
        )
    stages = []
    for stage, stage_aggregates in zip(snapshot.stages, aggregates, strict=True):
        stage_running_tasks = running_tasks.get((stage.record.id, stage.record.attempt), [])
        running_parts = [TaskTotals(duration_seconds=task.seconds) for task in stage_running_tasks]
        for executor_id, totals in stage_aggregates.totals_by_executor.items():
            executor_parts[executor_id].append(totals)
        for running_task, totals in zip(stage_running_tasks, running_parts, strict=True):
            executor_parts[running_task.executor_id].append(totals)
        if stage.tasks or running_parts:
            pool_parts[stage.record.pool] += [stage_aggregates.totals, *running_parts]
        totals = merge_totals([stage.evicted_totals or TaskTotals(), stage_aggregates.totals, *running_parts])
        stages.append(
            _build_stage_summary(
                stage, totals, stage_aggregates.skew, stage_running_tasks, snapshot.elapsed_seconds
            )
        )
    totals_by_pool = {pool: merge_totals(parts) for pool, parts in pool_parts.items()}
    return AppSummary(
        app_id=snapshot.application.app_id,
        name=snapshot.application.name,
        master=snapshot.application.master,
        unix_time=snapshot.application.unix_time,
        state=snapshot.state,
        exit_code=snapshot.end.exit_code if snapshot.end else None,
        error=snapshot.end.error if snapshot.end else None,
        traceback=snapshot.end.traceback if snapshot.end else None,
        elapsed_seconds=snapshot.elapsed_seconds,
        time_breakdown=snapshot.time_account.compute_breakdown(snapshot.elapsed_seconds),
        job_count_by_outcome=snapshot.job_count_by_outcome,
        jobs=snapshot.jobs,
        stages=stages,
        executors=snapshot.executors,
        failures=snapshot.failures[::-1],
        totals=merge_totals(totals_by_pool.values()),
        totals_by_executor={
            executor_id: merge_totals(parts) for executor_id, parts in executor_parts.items()
        },
        totals_by_pool=totals_by_pool,
        timeline=build_timeline(snapshot, aggregates, known_version, next_cursor),
        usage=snapshot.usage,
        process_usage=snapshot.process_usage,
        sizing=suggest_resources(snapshot.usage, snapshot.state),
        queries=snapshot.queries,
    )


def _build_stage_summary(
    stage: StageHistory,
    totals: TaskTotals,
    skew: TaskSkew | None,
    running_tasks: list[UnfinishedTask],
    now: float,
) -> StageSummary:
    record = stage.record
    end_time = max(record.start_time, now) if record.end_time is None else record.end_time
    killed_tasks = [
        UnfinishedTask(task.partition, task.duration_seconds, task.executor_id, True)
        for task in (stage.tasks if record.error else ())
        if task.outcome == "killed"
    ]
    return StageSummary(
        *astuple(record),
        totals=totals,
        skew=skew,
        duration_seconds=end_time - record.start_time,
        wait_seconds=(end_time if record.launch_time is None else record.launch_time) - record.start_time,
        running_count=len(running_tasks),
        slowest_unfinished=max(running_tasks + killed_tasks, key=lambda task: task.seconds, default=None),
    )
