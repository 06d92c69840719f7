"""The events that the scheduler posts to its listeners: the status store and the event log.

The tags and encoded field names are the event log's format, so they change only by addition. `time` is a
reading of the scheduler's monotonic clock in seconds; `ApplicationStarted` maps it to Unix time.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct, field

from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.model.usage import Allocation

ProgramOutcome = Literal["succeeded", "failed", "interrupted"]
TaskOutcome = Literal["succeeded", "failed", "fetch-failed", "killed", "commit-denied", "executor-lost"]
# The outcomes that Spark's status API counts as failed. It counts "killed" and "commit-denied" as killed.
# Whether an outcome counts toward `spark.task.maxFailures` is a separate decision of the scheduler.
FAILED_TASK_OUTCOMES: frozenset[TaskOutcome] = frozenset({"failed", "fetch-failed", "executor-lost"})
# The `executor_id` of the driver, as in Spark.
DRIVER_ID = "driver"


class _Event(Struct, tag_field="type", gc=False, omit_defaults=True):
    time: float


class ApplicationStarted(_Event, tag="ApplicationStarted"):
    """The first event of a `SparkContext`."""

    app_id: str
    name: str
    master: str
    unix_time: float


class ApplicationEnded(_Event, tag="ApplicationEnded"):
    """A `SparkContext` was stopped, or its process received SIGTERM. SIGKILL leaves no such event.

    A program can outlive its context. The event then has no `outcome`, and is posted again when the program
    ends. The first event gives the end time, and the last one the other fields. Version 1 has only `time`.
    """

    outcome: ProgramOutcome | None = None
    # As a shell reports it: 128 plus the number of a signal.
    exit_code: int | None = None
    # One line. Without an `outcome`, it is the exception that was being handled when the context stopped.
    error: str | None = None
    traceback: str | None = None


class Heartbeat(_Event, tag="Heartbeat"):
    """The driver is alive. The event log's writer adds these, so a log shows when its driver was killed."""

    unix_time: float


class JobStarted(_Event, tag="JobStarted"):
    job_id: int
    # The action's call site, such as `collect at job.py:3`.
    name: str
    stage_ids: list[int]
    pool: str
    group: str | None = None
    description: str | None = None
    # Stages of earlier jobs whose output this job reads, and which it therefore skips.
    reused_stage_ids: list[int] = []
    # The DataFrame query that submitted the job, and the stage of that query that the job computes.
    query_id: int | None = None
    query_stage_index: int | None = None


class JobEnded(_Event, tag="JobEnded"):
    job_id: int
    outcome: Literal["succeeded", "failed", "cancelled"]
    error: str | None = None


class StageSubmitted(_Event, tag="StageSubmitted"):
    """A stage attempt was submitted. `num_tasks` counts only the partitions that it has to compute."""

    stage_id: int
    attempt: int
    job_id: int
    name: str
    num_tasks: int
    parent_ids: list[int]
    pool: str
    # The user's calls that its tasks run, in order, such as `map at job.py:9`.
    call_sites: list[str] = []


class StageResized(_Event, tag="StageResized"):
    """Adds `task_count_delta` to the `num_tasks` of a stage attempt.

    It is 1 for a finished map task whose output was lost, and -1 for a partition that a task of another
    attempt has finished. An attempt is therefore complete exactly when `num_tasks` of its tasks succeeded.
    """

    stage_id: int
    attempt: int
    task_count_delta: int


class StageEnded(_Event, tag="StageEnded"):
    """A stage attempt ended. `error` is None if it succeeded."""

    stage_id: int
    attempt: int
    error: str | None = None


class TaskStarted(_Event, tag="TaskStarted"):
    """A task attempt occupies a slot. A prefetched task posts this only when a slot becomes free for it.

    It is omitted if the driver learns of the attempt's start and of its end at once.
    """

    task_id: int
    stage_id: int
    stage_attempt: int
    partition: int
    attempt: int
    executor_id: str
    locality: Locality
    speculative: bool = False


class TaskStartRetracted(_Event, tag="TaskStartRetracted"):
    """Cancels a `TaskStarted`: the executor had not started the prefetched task, and has returned it.

    The attempt never ran, so it gets no `TaskEnded` and is in no count.
    """

    task_id: int


class TaskEnded(_Event, tag="TaskEnded"):
    """A task attempt ended. It repeats the fields of `TaskStarted`, so a listener need not retain that."""

    task_id: int
    stage_id: int
    stage_attempt: int
    partition: int
    attempt: int
    executor_id: str
    locality: Locality
    outcome: TaskOutcome
    duration_seconds: float = field(name="seconds")
    speculative: bool = False
    metrics: TaskMetrics | None = None
    error: str | None = None
    traceback: str | None = None


class ExecutorAdded(_Event, tag="ExecutorAdded"):
    """An executor registered. On Kubernetes, `rack` is the zone of its node."""

    executor_id: str
    host: str
    rack: str | None
    cores: int
    # The number of tasks that it runs concurrently. Version 1 has None.
    slot_count: int | None = None


class ExecutorRemoved(_Event, tag="ExecutorRemoved"):
    """An executor ended, possibly before it registered. `app_fault` is true if the app caused the exit."""

    executor_id: str
    reason: str
    app_fault: bool
    is_out_of_memory: bool = False


class ResourcesAllocated(_Event, tag="ResourcesAllocated"):
    """What the app's pods request. Only a driver pod posts it, directly after `ApplicationStarted`."""

    allocation: Allocation
    slots_per_executor: int
    # `spark.memory.fraction`.
    memory_fraction: float
    # The program has run an earlier context, whose tasks and lost executors are not in this event log.
    is_later_context: bool = False


class ResourceUsage(_Event, tag="ResourceUsage"):
    """What the driver or an executor has used since its process started, including all of its subprocesses.

    The values are cumulative, so each event replaces the previous one of its `executor_id`. That also holds
    across the contexts of a driver pod, whose executors outlive a context. An executor's last event can
    follow its `ExecutorRemoved`.
    """

    # `DRIVER_ID` for the driver.
    executor_id: str
    # User and system time.
    cpu_seconds: float
    # The peak of the memory that the kernel cannot reclaim, which a memory limit must cover.
    peak_memory_bytes: int
    # The peak size of the files in the scratch directory.
    peak_scratch_bytes: int
    # The age of the process, which is the wall time that `cpu_seconds` covers.
    uptime_seconds: float = 0.0
    # The container's limit. None outside a pod, or without a limit.
    memory_limit_bytes: int | None = None
    # True if a process was killed at the limit. The peak is then only a lower bound of the memory needed.
    is_out_of_memory: bool = False
    # The highest peak of a single process, which in an executor is normally a worker.
    peak_worker_memory_bytes: int | None = None


class QueryStarted(_Event, tag="QueryStarted"):
    """A DataFrame action or a SQL command started. The texts of all query events are redacted and bounded."""

    query_id: int
    # The call site.
    name: str
    sql_text: str | None = None


class QueryStagePlanned(_Event, tag="QueryStagePlanned"):
    """A query planned its stage `index`, which it does only once the previous one has ended."""

    query_id: int
    index: int
    # Where its rows go, such as `Exchange SinglePartition`.
    destination: str
    # Each line of the plan, with the index of the stage whose output that line reads.
    plan: list[tuple[str, int | None]]
    # 0 if the driver computes it.
    task_count: int
    estimated_row_count: int | None = None
    # The fields of `TaskMetrics` that its tasks can only estimate.
    estimated_metrics: list[str] = []


class QueryStageEnded(_Event, tag="QueryStageEnded"):
    """A query's stage sent its rows to an exchange or to the driver. `byte_count` is their size in memory."""

    query_id: int
    index: int
    row_count: int
    byte_count: int


class QueryReplanned(_Event, tag="QueryReplanned"):
    """Adaptive planning changed the operator `subject`. A query's first changed join has `estimated_plan`."""

    query_id: int
    subject: str
    description: str
    estimated_plan: list[str] = []


class QueryEnded(_Event, tag="QueryEnded"):
    query_id: int
    outcome: Literal["succeeded", "failed", "cancelled"]
    error: str | None = None
    # The stages and changes beyond the limits of one query, which have no events.
    omitted_stage_count: int = 0
    omitted_change_count: int = 0


QueryEvent = QueryStarted | QueryStagePlanned | QueryStageEnded | QueryReplanned | QueryEnded


class SchedulerWarning(_Event, tag="SchedulerWarning"):
    """A warning for the user, such as the reason that no task can launch."""

    message: str


Event = (
    ApplicationStarted
    | ApplicationEnded
    | Heartbeat
    | JobStarted
    | JobEnded
    | StageSubmitted
    | StageResized
    | StageEnded
    | TaskStarted
    | TaskStartRetracted
    | TaskEnded
    | ExecutorAdded
    | ExecutorRemoved
    | ResourcesAllocated
    | ResourceUsage
    | QueryEvent
    | SchedulerWarning
)


class Listener(Protocol):
    def on_events(self, events: Sequence[Event]) -> None:
        """Handle the next `events`, in order. This runs on the scheduler thread, so it must not block."""
