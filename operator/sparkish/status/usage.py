"""Aggregates the measurements of the driver and the executors into an `AppUsage`."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from copy import copy

from msgspec import Struct

from sparkish.model.events import (
    DRIVER_ID,
    ApplicationEnded,
    ExecutorAdded,
    ExecutorRemoved,
    ResourcesAllocated,
    ResourceUsage,
    StageEnded,
    StageSubmitted,
    TaskEnded,
)
from sparkish.model.usage import AppUsage, RoleUsage, Workload

_MAX_REMOVED_EXECUTORS = 1000


class ProcessUsage(Struct):
    """The usage of the driver or of one executor. The field names are keys of the web view's `/run.json`."""

    id: str
    # The cores that it requests, which is 0 for a node data server and for a driver outside Kubernetes.
    cores: float = 0
    # Until then, the fields below are unknown.
    is_measured: bool = False
    uptime_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    peak_scratch_bytes: int = 0
    out_of_memory_limit_bytes: int = 0


def _sum_processes(processes: Collection[ProcessUsage], is_lower_bound: bool) -> RoleUsage:
    if not (measured := [process for process in processes if process.is_measured]):
        return RoleUsage()
    requested_core_seconds = sum(process.cores * process.uptime_seconds for process in measured)
    return RoleUsage(
        requested_core_seconds=round(requested_core_seconds, 3) or None,
        used_core_seconds=round(sum(process.cpu_seconds for process in measured), 3),
        peak_memory_bytes=max(process.peak_memory_bytes for process in measured),
        peak_scratch_bytes=max(process.peak_scratch_bytes for process in measured),
        out_of_memory_limit_bytes=max(process.out_of_memory_limit_bytes for process in measured),
        is_lower_bound=is_lower_bound,
    )


class UsageTracker:
    """The usage of one driver process and its executors, over all of its contexts.

    Only `AppStatusStore` calls it, under the store's lock.

    Invariants:
    - Measurements are cumulative, so each field of a process only grows, whatever the order of the events.
    - Memory is bounded: all but the last `_MAX_REMOVED_EXECUTORS` removed executors are merged into one.
    """

    def __init__(self) -> None:
        self._allocated: ResourcesAllocated | None = None
        self._driver = ProcessUsage(DRIVER_ID)
        self._executors: dict[str, ProcessUsage] = {}
        self._removed_executor_ids: deque[str] = deque()
        # With one core, so that its `uptime_seconds` are requested core-seconds.
        self._evicted_executors = ProcessUsage("", cores=1)
        # The program has outlived its context, and the driver has not been measured since.
        self._is_driver_outdated = False
        self._lacks_earlier_context = False
        self._start_time: float | None = None
        self._run_seconds = 0.0
        self._task_seconds = 0.0
        self._task_counts_by_running_stage: dict[int, int] = {}
        self._peak_task_count = 0
        self._peak_worker_memory_bytes = 0
        self._has_spilled = False
        self._has_executor_failed = False

    def record_allocation(self, event: ResourcesAllocated) -> None:
        self._allocated = event
        self._driver.cores = event.allocation.driver.cores
        if self._start_time is None:
            self._start_time, self._lacks_earlier_context = event.time, event.is_later_context

    def record_usage(self, event: ResourceUsage) -> None:
        if event.executor_id == DRIVER_ID:
            process, self._is_driver_outdated = self._driver, False
        else:
            process = self._get_or_create_executor(event.executor_id)
            worker_bytes = event.peak_worker_memory_bytes
            self._peak_worker_memory_bytes = max(
                self._peak_worker_memory_bytes,
                event.peak_memory_bytes if worker_bytes is None else worker_bytes,
            )
        process.is_measured = True
        process.uptime_seconds = max(process.uptime_seconds, event.uptime_seconds)
        process.cpu_seconds = max(process.cpu_seconds, event.cpu_seconds)
        process.peak_memory_bytes = max(process.peak_memory_bytes, event.peak_memory_bytes)
        process.peak_scratch_bytes = max(process.peak_scratch_bytes, event.peak_scratch_bytes)
        if event.is_out_of_memory:
            process.out_of_memory_limit_bytes = (
                self._get_memory_limit(process) or event.memory_limit_bytes or 0
            )
        if self._start_time is not None:
            self._run_seconds = max(self._run_seconds, event.time - self._start_time)

    def add_executor(self, event: ExecutorAdded) -> None:
        cores = self._allocated.allocation.executor.cores if self._allocated else event.cores
        self._get_or_create_executor(event.executor_id).cores = cores

    def remove_executor(self, event: ExecutorRemoved) -> None:
        self._has_executor_failed |= event.app_fault
        executor = self._get_or_create_executor(event.executor_id)
        if event.is_out_of_memory and (limit_bytes := self._get_memory_limit(executor)):
            # A container that the kernel has killed cannot report that it reached its limit.
            executor.is_measured, executor.out_of_memory_limit_bytes = True, limit_bytes
            executor.peak_memory_bytes = max(executor.peak_memory_bytes, limit_bytes)
        self._removed_executor_ids.append(event.executor_id)
        if len(self._removed_executor_ids) > _MAX_REMOVED_EXECUTORS:
            self._evict_executor(self._removed_executor_ids.popleft())

    def add_stage(self, event: StageSubmitted) -> None:
        self._task_counts_by_running_stage[event.stage_id] = event.num_tasks
        self._peak_task_count = max(self._peak_task_count, sum(self._task_counts_by_running_stage.values()))

    def finish_stage(self, event: StageEnded) -> None:
        self._task_counts_by_running_stage.pop(event.stage_id, None)

    def add_task(self, task: TaskEnded) -> None:
        self._task_seconds += task.duration_seconds
        if task.metrics is not None and task.metrics.bytes_spilled:
            self._has_spilled = True

    def finish_context(self, event: ApplicationEnded) -> None:
        self._is_driver_outdated |= event.outcome is None

    def list_processes(self) -> list[ProcessUsage]:
        """Return copies of the driver and of the retained executors, if they have been measured."""
        return [copy(process) for process in (self._driver, *self._executors.values()) if process.is_measured]

    def build_usage(self) -> AppUsage:
        driver = _sum_processes([self._driver], self._is_driver_outdated)
        executor = _sum_processes(
            [self._evicted_executors, *self._executors.values()], self._lacks_earlier_context
        )
        if self._allocated is None:
            return AppUsage(driver=driver, executor=executor)
        workload = Workload(
            run_seconds=round(self._run_seconds, 3),
            task_seconds=round(self._task_seconds, 3),
            peak_task_count=self._peak_task_count,
            peak_worker_memory_bytes=self._peak_worker_memory_bytes or None,
            has_spilled=self._has_spilled,
            has_executor_failed=self._has_executor_failed,
            slots_per_executor=self._allocated.slots_per_executor,
            memory_fraction=self._allocated.memory_fraction,
        )
        return AppUsage(
            driver=driver, executor=executor, allocation=self._allocated.allocation, workload=workload
        )

    def _get_memory_limit(self, process: ProcessUsage) -> int | None:
        """Return the limit in the spec. That of the cgroup is rounded down to whole pages."""
        if self._allocated is None:
            return None
        allocation = self._allocated.allocation
        return (allocation.driver if process is self._driver else allocation.executor).memory_bytes

    def _get_or_create_executor(self, executor_id: str) -> ProcessUsage:
        if executor_id not in self._executors:
            self._executors[executor_id] = ProcessUsage(executor_id)
        return self._executors[executor_id]

    def _evict_executor(self, executor_id: str) -> None:
        if (executor := self._executors.pop(executor_id, None)) and executor.is_measured:
            total = self._evicted_executors
            total.is_measured = True
            total.uptime_seconds += executor.cores * executor.uptime_seconds
            total.cpu_seconds += executor.cpu_seconds
            for name in ("peak_memory_bytes", "peak_scratch_bytes", "out_of_memory_limit_bytes"):
                setattr(total, name, max(getattr(total, name), getattr(executor, name)))
