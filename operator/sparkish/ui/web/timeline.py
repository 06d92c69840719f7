"""Builds the timeline of `/run.json`, which `decodeTimeline` in assets/app_data.js reads."""

from collections.abc import Sequence
from typing import get_args

from msgspec import Struct, field

from sparkish.model.events import TaskEnded, TaskOutcome, TaskStarted
from sparkish.status.history import AppSnapshot
from sparkish.status.task_metrics import get_bytes_read
from sparkish.ui.web.stage_cache import TASKS_PER_BLOCK, StageAggregates

_OUTCOMES = (*get_args(TaskOutcome), "running")
_OUTCOME_INDEXES = {outcome: index for index, outcome in enumerate(_OUTCOMES)}


class TaskColumns(Struct):
    """Task attempts in columnar form, which is a fraction of the size of one JSON object per attempt."""

    executor_ids: list[str]
    # Indexes into `executor_ids` and `Timeline.outcomes`.
    executor_indexes: list[int] = field(name="executor")
    outcome_indexes: list[int] = field(name="outcome")
    partitions: list[int] = field(name="partition")
    attempt_numbers: list[int] = field(name="attempt")
    localities: list[int] = field(name="locality")
    speculative_flags: list[int] = field(name="speculative")
    bytes_read: list[int] = field(name="read")
    end_microseconds: list[int] = field(name="end_us")
    duration_microseconds: list[int] = field(name="duration_us")


class TaskBlock(Struct):
    # An index into `AppSummary.stages`.
    stage_index: int = field(name="stage")
    # The position among the stage's blocks of ended tasks. None for its running tasks.
    index: int | None
    # None if the block has not changed since the request's cursor.
    columns: TaskColumns | None


class Timeline(Struct):
    outcomes: tuple[str, ...]
    # The page sends this with its next request.
    cursor: str
    # The retained ended tasks, followed by the running ones as if they ended now.
    blocks: list[TaskBlock]


def build_timeline(
    snapshot: AppSnapshot, aggregates: Sequence[StageAggregates], known_version: int, cursor: str
) -> Timeline:
    """`aggregates` is parallel to `snapshot.stages`. Blocks up to `known_version` have no columns."""
    origin_time = snapshot.application.time
    running_tasks: dict[tuple[int, int], list[TaskStarted]] = {}
    for task in snapshot.running_tasks:
        running_tasks.setdefault((task.stage_id, task.stage_attempt), []).append(task)
    ended_blocks, running_blocks = [], []
    for stage_index, (stage, stage_aggregates) in enumerate(zip(snapshot.stages, aggregates, strict=True)):
        for index, version in enumerate(stage_aggregates.block_versions):
            columns = None
            if version > known_version:
                offset = index * TASKS_PER_BLOCK
                columns = _build_ended_columns(stage.tasks[offset : offset + TASKS_PER_BLOCK], origin_time)
            ended_blocks.append(TaskBlock(stage_index, index, columns))
        if tasks := running_tasks.get((stage.record.id, stage.record.attempt)):
            running_blocks.append(TaskBlock(stage_index, None, _build_running_columns(tasks, snapshot)))
    return Timeline(_OUTCOMES, cursor, ended_blocks + running_blocks)


def _build_ended_columns(tasks: Sequence[TaskEnded], origin_time: float) -> TaskColumns:
    return _build_columns(
        tasks,
        outcome_indexes=[_OUTCOME_INDEXES[task.outcome] for task in tasks],
        bytes_read=[get_bytes_read(task) for task in tasks],
        end_microseconds=[int((task.time - origin_time) * 1e6) for task in tasks],
        duration_microseconds=[int(task.duration_seconds * 1e6) for task in tasks],
    )


def _build_running_columns(tasks: Sequence[TaskStarted], snapshot: AppSnapshot) -> TaskColumns:
    return _build_columns(
        tasks,
        outcome_indexes=[_OUTCOME_INDEXES["running"]] * len(tasks),
        bytes_read=[0] * len(tasks),
        end_microseconds=[int(snapshot.elapsed_seconds * 1e6)] * len(tasks),
        duration_microseconds=[int(snapshot.get_running_seconds(task) * 1e6) for task in tasks],
    )


def _build_columns(tasks: Sequence[TaskEnded | TaskStarted], **other_columns: list[int]) -> TaskColumns:
    executor_ids = sorted({task.executor_id for task in tasks})
    executor_indexes = {executor_id: index for index, executor_id in enumerate(executor_ids)}
    return TaskColumns(
        executor_ids=executor_ids,
        executor_indexes=[executor_indexes[task.executor_id] for task in tasks],
        partitions=[task.partition for task in tasks],
        attempt_numbers=[task.attempt for task in tasks],
        localities=[task.locality for task in tasks],
        speculative_flags=[1 if task.speculative else 0 for task in tasks],
        **other_columns,
    )
