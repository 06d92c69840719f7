"""Speculative execution: finds the tasks of a task set that are slow enough to get a second attempt."""

import math
from collections.abc import Iterable

from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.settings.scheduler import SpeculationSettings


class SpeculationTracker:
    """The speculation state of one task set. Only its `TaskSetManager` calls the methods that change it.

    A task is marked as speculatable at most once, and its speculative attempt never runs on a host where
    another attempt of it ran.
    """

    def __init__(self, settings: SpeculationSettings, cluster: ClusterState, task_count: int) -> None:
        self._settings = settings
        self._cluster = cluster
        self._task_count = task_count
        # Of the successful attempts, in seconds.
        self._durations: list[float] = []
        self._used_hosts_by_partition: dict[int, set[str]] = {}
        self._marked_partitions: set[int] = set()
        # An ordered set: the marked tasks whose speculative attempt has not been launched.
        self.pending_partitions: dict[int, None] = {}

    def record_duration(self, duration_seconds: float) -> None:
        self._durations.append(duration_seconds)

    def record_host(self, partition: int, host: str) -> None:
        """Record that an attempt of the task for `partition` ran on `host`."""
        self._used_hosts_by_partition.setdefault(partition, set()).add(host)

    def discard_pending_task(self, partition: int) -> None:
        self.pending_partitions.pop(partition, None)

    def can_speculate_on(self, partition: int, executor: Executor) -> bool:
        return executor.host not in self._used_hosts_by_partition[partition]

    def mark_speculatable_tasks(self, attempts: Iterable[TaskAttempt], now: float) -> bool:
        """Mark the slow ones of `attempts`, each its task's only live attempt. Return whether any is new."""
        median_seconds = self._compute_median_seconds()
        if median_seconds is None and self._settings.duration_threshold_seconds is None:
            return False
        previous_marked_count = len(self._marked_partitions)
        for attempt in attempts:
            executor = self._cluster.executors.get(attempt.executor_id)
            if executor is None or attempt.start_time is None or attempt.partition in self._marked_partitions:
                continue
            if self._is_slow(attempt.start_time, executor, median_seconds, now):
                self._marked_partitions.add(attempt.partition)
                self.pending_partitions[attempt.partition] = None
                self.record_host(attempt.partition, executor.host)
        return len(self._marked_partitions) > previous_marked_count

    def _compute_median_seconds(self) -> float | None:
        """Return the median duration, or None until `spark.speculation.quantile` of the tasks succeed."""
        min_success_count = max(math.floor(self._settings.quantile * self._task_count), 1)
        if len(self._durations) < min_success_count:
            return None
        self._durations.sort()
        return self._durations[len(self._durations) // 2]

    def _is_slow(
        self, start_time: float, executor: Executor, median_seconds: float | None, now: float
    ) -> bool:
        settings, elapsed_seconds = self._settings, now - start_time
        if median_seconds is None:
            # A set that fits on one executor may have all its tasks stuck there, and never get a median.
            fits_one_executor = self._task_count <= executor.slot_count
            return (
                fits_one_executor
                and settings.duration_threshold_seconds is not None
                and elapsed_seconds > settings.duration_threshold_seconds
            )
        if elapsed_seconds > max(settings.multiplier * median_seconds, settings.min_runtime_seconds):
            return True
        if executor.decommission_start_time is None or settings.kill_interval_seconds is None:
            return False
        # The executor is expected to be killed before the task finishes.
        return start_time + median_seconds > executor.decommission_start_time + settings.kill_interval_seconds
