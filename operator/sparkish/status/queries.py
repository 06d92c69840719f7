"""The DataFrame queries that the web view shows, with the totals of each of their stages.

Times are seconds since the application started. The encoded field names are keys of `/run.json`.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from sparkish.model.events import (
    FAILED_TASK_OUTCOMES,
    Event,
    JobEnded,
    JobStarted,
    QueryEnded,
    QueryReplanned,
    QueryStageEnded,
    QueryStagePlanned,
    QueryStarted,
    TaskEnded,
)
from sparkish.settings.ui import RETAINED_QUERIES

_MAX_LISTED_JOB_COUNT = 50
# The total length of the retained plans and SQL texts, all of which each refresh of the page sends.
_MAX_TEXT_LENGTH = 2_000_000


class QueryStageRecord(Struct):
    """One stage of a query. It can take several jobs, as for a limit or `toLocalIterator`.

    Its rows and bytes count one successful attempt of each task, so retries do not inflate them.
    """

    destination: str
    plan: list[tuple[str, int | None]]
    task_count: int
    estimated_row_count: int | None
    estimated_metrics: list[str]
    # The scheduler's stage in the latest job. None if no job has computed it.
    stage_id: int | None = None
    # That of the latest job, or "running".
    outcome: str | None = None
    # The duration of its ended jobs, and the start of its running one.
    duration_seconds: float = field(default=0, name="seconds")
    running_since: float | None = None
    # Of all attempts.
    task_seconds: float = 0
    succeeded_task_count: int = 0
    failed_task_count: int = 0
    input_rows: int = 0
    input_bytes: int = 0
    output_rows: int = 0
    output_bytes: int = 0
    shuffle_bytes_written: int = 0
    bytes_spilled: int = 0
    # The rows that it sent to an exchange or the driver, and their size in memory. None until it has ended.
    row_count: int | None = None
    byte_count: int | None = None


class QueryRecord(Struct):
    id: int
    name: str
    sql_text: str | None
    start_time: float = field(name="start")
    # None while the query runs.
    end_time: float | None = field(default=None, name="end")
    # "running", or the outcome of `QueryEnded`.
    outcome: str = "running"
    error: str | None = None
    # That of its first job.
    description: str | None = None
    job_count: int = 0
    # The latest `_MAX_LISTED_JOB_COUNT`.
    job_ids: list[int] = []
    stages: list[QueryStageRecord] = []
    # `(subject, description)` of each decision of adaptive planning.
    changes: list[tuple[str, str]] = []
    # Empty unless the strategy of a join has changed.
    estimated_plan: list[str] = []
    omitted_stage_count: int = 0
    omitted_change_count: int = 0


class QuerySnapshot(Struct):
    # Oldest first.
    records: list[QueryRecord] = []
    evicted_count: int = 0


class QueryHistory:
    """Aggregates query events, and those of the queries' jobs and tasks. Only `AppStatusStore` calls it.

    Invariants:
    - Besides running queries, it retains at most `spark.sql.ui.retainedExecutions` queries, and
      `_MAX_TEXT_LENGTH` characters of text unless one query has more.
    - An event of an unknown query or stage is ignored, because an event log can have dropped events.
    """

    def __init__(self, conf: Mapping[str, str]) -> None:
        self._max_query_count = RETAINED_QUERIES.read(conf)
        # The scheduler's clock at `ApplicationStarted`.
        self.origin_time = 0.0
        # Set by the store at the first query event. An RDD program therefore pays nothing per task.
        self.is_active = False
        self._queries: dict[int, QueryRecord] = {}
        self._evicted_count = 0
        # By the ID of an ended query.
        self._text_lengths: dict[int, int] = {}
        self._total_text_length = 0
        self._stages_by_job_id: dict[int, QueryStageRecord] = {}
        # By the scheduler's stage ID, while its job runs: the record, and the partitions that it counts.
        self._running_stages: dict[int | None, tuple[QueryStageRecord, set[int]]] = {}

    def build_snapshot(self) -> QuerySnapshot:
        records = [
            replace(query, stages=[replace(stage) for stage in query.stages])
            for query in self._queries.values()
        ]
        return QuerySnapshot(records, self._evicted_count)

    def on_events(self, events: Sequence[Event]) -> None:
        for event in events:
            match event:
                case TaskEnded():
                    if event.stage_id in self._running_stages:
                        self._add_task(event)
                case QueryStarted():
                    self._queries[event.query_id] = QueryRecord(
                        event.query_id, event.name, event.sql_text, event.time - self.origin_time
                    )
                case QueryStagePlanned() | QueryStageEnded() | QueryReplanned() | QueryEnded() | JobStarted():
                    if event.query_id in self._queries:
                        self._update_query(self._queries[event.query_id], event)
                case JobEnded():
                    self._finish_job(event)

    def _update_query(self, query: QueryRecord, event: Event) -> None:
        # Lists are replaced, not changed, because snapshots share them.
        match event:
            case QueryStagePlanned() if event.index == len(query.stages):
                query.stages.append(
                    QueryStageRecord(
                        event.destination,
                        event.plan,
                        event.task_count,
                        event.estimated_row_count,
                        event.estimated_metrics,
                    )
                )
            case QueryStageEnded() if event.index < len(query.stages):
                stage = query.stages[event.index]
                stage.row_count, stage.byte_count = event.row_count, event.byte_count
            case QueryReplanned():
                query.changes = [*query.changes, (event.subject, event.description)]
                query.estimated_plan = query.estimated_plan or event.estimated_plan
            case JobStarted():
                self._add_job(query, event)
            case QueryEnded():
                self._finish_query(query, event)

    def _add_job(self, query: QueryRecord, event: JobStarted) -> None:
        query.job_count += 1
        query.job_ids = [*query.job_ids, event.job_id][-_MAX_LISTED_JOB_COUNT:]
        query.description = query.description or event.description
        index = event.query_stage_index
        if index is not None and index < len(query.stages) and event.stage_ids:
            stage = self._stages_by_job_id[event.job_id] = query.stages[index]
            # Parents get their IDs first. They are the shuffles of an RDD that the query reads.
            stage.stage_id = max(event.stage_ids)
            stage.outcome, stage.running_since = "running", event.time - self.origin_time
            self._running_stages[stage.stage_id] = stage, set()

    def _finish_job(self, event: JobEnded) -> None:
        if (stage := self._stages_by_job_id.pop(event.job_id, None)) and stage.running_since is not None:
            self._running_stages.pop(stage.stage_id, None)
            stage.duration_seconds += event.time - self.origin_time - stage.running_since
            stage.outcome, stage.running_since = event.outcome, None

    def _add_task(self, task: TaskEnded) -> None:
        stage, partitions = self._running_stages[task.stage_id]
        stage.task_seconds += task.duration_seconds
        stage.failed_task_count += task.outcome in FAILED_TASK_OUTCOMES
        if task.outcome != "succeeded" or task.partition in partitions:
            return
        partitions.add(task.partition)
        stage.succeeded_task_count += 1
        if (metrics := task.metrics) is not None:
            stage.input_rows += metrics.input_rows
            stage.input_bytes += metrics.input_bytes
            stage.output_rows += metrics.output_rows
            stage.output_bytes += metrics.output_bytes
            stage.shuffle_bytes_written += metrics.shuffle_bytes_written
            stage.bytes_spilled += metrics.bytes_spilled

    def _finish_query(self, query: QueryRecord, event: QueryEnded) -> None:
        query.end_time = event.time - self.origin_time
        query.outcome, query.error = event.outcome, event.error
        query.omitted_stage_count = event.omitted_stage_count
        query.omitted_change_count = event.omitted_change_count
        self._text_lengths[query.id] = text_length = _measure_text(query)
        self._total_text_length += text_length
        if self._exceeds_limits(1):
            self._evict_queries()

    def _exceeds_limits(self, fraction: float) -> bool:
        return len(self._text_lengths) > 1 and (
            len(self._text_lengths) > fraction * self._max_query_count
            or self._total_text_length > fraction * _MAX_TEXT_LENGTH
        )

    def _evict_queries(self) -> None:
        """Evict a tenth at once, from the older half of the ended queries: short, successful ones first."""
        ended_queries = [self._queries[query_id] for query_id in self._text_lengths]
        middle_index = len(ended_queries) // 2
        older_queries = sorted(
            ended_queries[:middle_index],
            key=lambda query: (query.outcome != "succeeded", (query.end_time or 0) - query.start_time),
        )
        for query in (*older_queries, *ended_queries[middle_index:]):
            if not self._exceeds_limits(0.9):
                break
            del self._queries[query.id]
            self._total_text_length -= self._text_lengths.pop(query.id)
            self._evicted_count += 1


def _measure_text(query: QueryRecord) -> int:
    plan_length = sum(len(line) for stage in query.stages for line, _ in stage.plan)
    return plan_length + len(query.sql_text or "") + sum(map(len, query.estimated_plan))
