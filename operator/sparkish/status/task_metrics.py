"""Aggregates of ended tasks. They preserve totals and skew after the tasks themselves are evicted.

The encoded field names are keys of the web view's `/run.json`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from sparkish.model.events import FAILED_TASK_OUTCOMES, TaskEnded
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics

_MAX_SLOWEST_TASKS = 5
_EMPTY_METRICS = TaskMetrics()
_get_duration = attrgetter("duration_seconds")


class TaskTotals(Struct):
    """Sums over a set of task attempts."""

    duration_seconds: float = field(default=0, name="seconds")
    succeeded_count: int = field(default=0, name="succeeded")
    failed_count: int = field(default=0, name="failed")
    killed_count: int = field(default=0, name="stopped")
    speculative_count: int = field(default=0, name="speculative")
    speculative_succeeded_count: int = field(default=0, name="speculative_won")
    bytes_read_within_node: int = field(default=0, name="read_within_node")
    bytes_read_within_zone: int = field(default=0, name="read_within_zone")
    bytes_read_across_zones: int = field(default=0, name="read_across_zones")
    shuffle_bytes_written: int = field(default=0, name="shuffle_written")
    bytes_spilled: int = field(default=0, name="spilled")
    input_bytes: int = 0
    input_rows: int = 0
    output_bytes: int = 0
    output_rows: int = 0
    cpu_seconds: float = 0
    # Indexed by `Locality`.
    locality_counts: list[int] = field(default_factory=lambda: [0] * len(Locality), name="by_locality")

    @property
    def bytes_read(self) -> int:
        """The bytes of shuffle, cache and node data, whose network distance is known."""
        return self.bytes_read_within_node + self.bytes_read_within_zone + self.bytes_read_across_zones

    def add_totals(self, other: "TaskTotals") -> None:
        for name in _SCALAR_FIELDS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        # A new list, because snapshots are shallow copies.
        self.locality_counts = [
            count + other_count
            for count, other_count in zip(self.locality_counts, other.locality_counts, strict=True)
        ]


_SCALAR_FIELDS = [name for name in TaskTotals.__struct_fields__ if name != "locality_counts"]


class SlowTask(Struct):
    partition: int
    duration_seconds: float = field(name="seconds")
    # As in `get_bytes_read`.
    bytes_read: int = field(name="read")
    executor_id: str
    # The part of `bytes_read` that is input.
    input_bytes: int = 0
    input_rows: int = 0
    cpu_seconds: float = 0


class TaskSkew(Struct):
    """The medians and the slowest of a stage attempt's successful tasks."""

    # The number of tasks that the medians cover.
    sample_size: int = field(name="sampled")
    median_seconds: float
    median_bytes_read: int = field(name="median_read")
    # Slowest first, and never empty.
    slowest_tasks: list[SlowTask] = field(name="slowest")
    median_input_rows: int = 0
    median_cpu_seconds: float = 0


def merge_totals(parts: Iterable[TaskTotals]) -> TaskTotals:
    # Summing by column is several times faster than `add_totals`. `locality_counts` is the last field.
    *scalar_columns, locality_lists = zip(astuple(TaskTotals()), *map(astuple, parts), strict=True)
    fields: list[Any] = [*map(sum, scalar_columns), [*map(sum, zip(*locality_lists, strict=True))]]
    return TaskTotals(*fields)


def sum_tasks_by_executor(tasks: Iterable[TaskEnded]) -> dict[str, TaskTotals]:
    totals_by_executor: defaultdict[str, TaskTotals] = defaultdict(TaskTotals)
    for task in tasks:
        totals = totals_by_executor[task.executor_id]
        totals.duration_seconds += task.duration_seconds
        totals.locality_counts[task.locality] += 1
        if task.outcome == "succeeded":
            totals.succeeded_count += 1
        elif task.outcome in FAILED_TASK_OUTCOMES:
            totals.failed_count += 1
        else:
            totals.killed_count += 1
        if task.speculative:
            totals.speculative_count += 1
            totals.speculative_succeeded_count += task.outcome == "succeeded"
        if (metrics := task.metrics) is not None:
            totals.bytes_read_within_node += metrics.bytes_read_within_node
            totals.bytes_read_within_zone += metrics.bytes_read_within_zone
            totals.bytes_read_across_zones += metrics.bytes_read_across_zones
            totals.shuffle_bytes_written += metrics.shuffle_bytes_written
            totals.bytes_spilled += metrics.bytes_spilled
            totals.input_bytes += metrics.input_bytes
            totals.input_rows += metrics.input_rows
            totals.output_bytes += metrics.output_bytes
            totals.output_rows += metrics.output_rows
            totals.cpu_seconds += metrics.cpu_seconds
    return totals_by_executor


def get_bytes_read(task: TaskEnded) -> int:
    """Return the bytes of input, shuffle and cache data that `task` read. Node data counts once."""
    if (metrics := task.metrics) is None:
        return 0
    block_bytes = (
        metrics.bytes_read_within_node
        + metrics.bytes_read_within_zone
        + metrics.bytes_read_across_zones
        - metrics.node_data_bytes
    )
    return block_bytes + metrics.input_bytes


def _build_slow_task(task: TaskEnded) -> SlowTask:
    metrics = task.metrics or _EMPTY_METRICS
    return SlowTask(
        task.partition,
        task.duration_seconds,
        get_bytes_read(task),
        task.executor_id,
        metrics.input_bytes,
        metrics.input_rows,
        metrics.cpu_seconds,
    )


def compute_skew(tasks: Sequence[TaskEnded], evicted_skew: TaskSkew | None) -> TaskSkew | None:
    """Return the skew of `tasks` and of the evicted tasks that `evicted_skew` describes.

    Medians cannot be merged, so they come from the larger group. The result is None if no task succeeded.
    """
    succeeded_tasks = [task for task in tasks if task.outcome == "succeeded"]
    if not succeeded_tasks:
        return evicted_skew
    slowest_tasks = [
        _build_slow_task(task) for task in nlargest(_MAX_SLOWEST_TASKS, succeeded_tasks, key=_get_duration)
    ]
    if evicted_skew:
        candidates = slowest_tasks + evicted_skew.slowest_tasks
        slowest_tasks = nlargest(_MAX_SLOWEST_TASKS, candidates, key=_get_duration)
        if evicted_skew.sample_size >= len(succeeded_tasks):
            return replace(evicted_skew, slowest_tasks=slowest_tasks)
    median_index = (len(succeeded_tasks) - 1) // 2
    task_metrics = [task.metrics or _EMPTY_METRICS for task in succeeded_tasks]
    return TaskSkew(
        sample_size=len(succeeded_tasks),
        median_seconds=sorted(map(_get_duration, succeeded_tasks))[median_index],
        median_bytes_read=sorted(map(get_bytes_read, succeeded_tasks))[median_index],
        slowest_tasks=slowest_tasks,
        median_input_rows=sorted([metrics.input_rows for metrics in task_metrics])[median_index],
        median_cpu_seconds=sorted([metrics.cpu_seconds for metrics in task_metrics])[median_index],
    )
