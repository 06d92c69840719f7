"""The records of jobs, stage attempts and application totals. Only `AppStatusStore` writes them.

Times are seconds since the application started. The encoded field names of `JobRecord` and `StageRecord`
are keys of the web view's `/run.json`.
"""

from typing import Literal

from msgspec import Struct, field

from sparkish.model.events import ProgramOutcome
from sparkish.model.locality import Locality

# Besides the program's outcome:
# - "stopped": the context has stopped, and the program's outcome is unknown.
# - "lost": the driver's heartbeats ended without `ApplicationEnded`, as after SIGKILL.
# - "incomplete": an event log that is truncated, or has no heartbeats, does not reach `ApplicationEnded`.
AppState = Literal["running", ProgramOutcome, "stopped", "lost", "incomplete"]

_MAX_TEXT_LENGTH = 20_000


class JobRecord(Struct, gc=False):
    id: int
    name: str
    stage_ids: list[int]
    reused_stage_ids: list[int]
    pool: str
    group: str | None
    description: str | None
    start_time: float = field(name="start")
    # None while the job runs.
    end_time: float | None = field(default=None, name="end")
    # "running", or the outcome of `JobEnded`.
    outcome: str = "running"
    error: str | None = None


class StageRecord(Struct, gc=False):
    """One attempt of a stage."""

    id: int
    attempt: int
    job_id: int
    name: str
    task_count: int = field(name="num_tasks")
    parent_ids: list[int]
    pool: str
    call_sites: list[str]
    start_time: float = field(name="start")
    # None while the attempt runs.
    end_time: float | None = field(default=None, name="end")
    error: str | None = None
    # Can exceed `task_count` only in a version 1 event log, which has no `StageResized`.
    succeeded_task_count: int = 0
    failed_task_count: int = 0
    # The start of its first task. None until then.
    launch_time: float | None = None

    @property
    def remaining_task_count(self) -> int:
        return max(self.task_count - self.succeeded_task_count, 0)


class AppTotals(Struct):
    """Counters that include evicted jobs and stages. Task counts are counts of task attempts."""

    active_job_count: int = 0
    succeeded_job_count: int = 0
    # As in Spark, a cancelled job counts as failed.
    failed_job_count: int = 0
    # Indexed by `Locality`.
    succeeded_task_counts: list[int] = field(default_factory=lambda: [0] * len(Locality))
    failed_task_count: int = 0
    # Tasks of submitted stages that have not succeeded, including those of failed jobs.
    remaining_task_count: int = 0
    bytes_read_within_node: int = 0
    bytes_read_within_zone: int = 0
    bytes_read_across_zones: int = 0
    active_executor_count: int = 0
    # Every executor that has registered, counted once. The key is "" for a node without a zone.
    executor_count_by_zone: dict[str, int] = {}


def truncate_text(text: str) -> str:
    """Cut the middle out of a long `text`. The end is kept because a traceback's cause is its last line."""
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    return f"{text[: _MAX_TEXT_LENGTH // 2]}\n[...]\n{text[-_MAX_TEXT_LENGTH // 2 :]}"
