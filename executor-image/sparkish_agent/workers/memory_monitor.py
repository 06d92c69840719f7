"""Kills a worker shortly before the executor reaches its memory limit.

Under cgroup v2 the kubelet sets `memory.oom.group`, so the kernel would kill the whole container: every
task, and the agent that serves the executor's blocks. An unprivileged container can neither create a cgroup
per worker nor be notified before the limit, so the agent polls.
"""

import signal
from collections.abc import Callable
from typing import NamedTuple

from sparkish.usage.cgroup import MemoryCgroup, MemoryUsage
from sparkish_agent.workers.process_trees import (
    ProcessTree,
    measure_pending_bytes,
    measure_process_tree,
    read_processes,
    signal_processes,
)

# The polling interval is the time in which the available memory could be used up at this rate.
_MAX_BYTES_PER_SECOND_PER_CORE = 4 << 30
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.001, 0.1
# Near the limit, while the usage grows more slowly than this. It bounds the CPU cost of a job that just fits.
_STEADY_BYTES_PER_SECOND, _STEADY_INTERVAL_SECONDS = 100 << 20, 0.004
# The reserve is the memory that tasks may not use. It covers the lag of the kernel's counters, and the page
# tables, which cgroup v1 does not report.
_RESERVE_BYTES, _RESERVE_FRACTION = 8 << 20, 1 / 128
# The threshold is the available memory below which the tasks are inspected. It is the reserve or, if larger,
# the growth in this time, for which the agent may have to wait for a CPU.
_REACTION_SECONDS, _MAX_THRESHOLD_FRACTION = 0.02, 1 / 8
# The time in which the estimated growth rate halves. A throttled container's growth pauses and resumes.
_GROWTH_HALF_LIFE_SECONDS = 0.1
# A worker that has allocated less is never killed, and does not count as sharing the memory.
_SIGNIFICANT_BYTES = 8 << 20


class WorkerInfo(NamedTuple):
    slot: int
    pid: int
    # None if the worker is idle.
    task_id: int | None


class MemoryKill(NamedTuple):
    """A worker that was killed, and the memory usage at that time."""

    worker: WorkerInfo
    worker_bytes: int
    usage: MemoryUsage
    # Whether other running tasks held a significant amount of memory.
    is_memory_shared: bool


class MemoryMonitor:
    """Enforces the limit of `cgroup`. Its owner calls `check_memory` every `interval_seconds`.

    Idle workers that hold memory are killed first. The largest worker that runs a task is killed if the tasks
    use the reserve, or are quickly filling allocations that would. No worker is killed while a process is
    exiting, since the usage still includes memory that is about to be free.
    """

    def __init__(
        self, cgroup: MemoryCgroup, core_count: int, list_workers: Callable[[], list[WorkerInfo]]
    ) -> None:
        self.interval_seconds = _MIN_INTERVAL_SECONDS
        self._cgroup = cgroup
        self._list_workers = list_workers
        # Without a CPU limit, the threads of a single task can use more than one core.
        self._max_bytes_per_second = _MAX_BYTES_PER_SECOND_PER_CORE * max(core_count, 2)
        self._growth_bytes_per_second = 0.0
        # The time and the used bytes of the previous check.
        self._last_sample: tuple[float, int] | None = None
        self._killed_pids: list[int] = []

    def check_memory(self, now: float) -> list[MemoryKill]:
        """Kill workers if the limit is near, and return those kills. Update `interval_seconds`."""
        usage = self._cgroup.read_usage()
        self._update_growth_rate(usage, now)
        reserve_bytes = _RESERVE_BYTES + usage.limit_bytes * _RESERVE_FRACTION
        growth_bytes = self._growth_bytes_per_second * _REACTION_SECONDS
        threshold_bytes = max(reserve_bytes, min(growth_bytes, usage.limit_bytes * _MAX_THRESHOLD_FRACTION))
        safe_seconds = (usage.available_bytes - threshold_bytes) / self._max_bytes_per_second
        is_steady = self._growth_bytes_per_second < _STEADY_BYTES_PER_SECOND
        min_seconds = _STEADY_INTERVAL_SECONDS if is_steady else _MIN_INTERVAL_SECONDS
        self.interval_seconds = min(max(safe_seconds, min_seconds), _MAX_INTERVAL_SECONDS)
        if self._killed_pids:
            self._killed_pids = list(read_processes(self._killed_pids))
        # Idle workers are killed at twice the threshold, so that their memory is free before a task needs it.
        if self._killed_pids or usage.available_bytes >= 2 * threshold_bytes:
            return []
        workers = self._list_workers()
        if usage.available_bytes >= threshold_bytes and all(worker.task_id is not None for worker in workers):
            return []
        return self._kill_workers(workers, threshold_bytes, reserve_bytes)

    def _update_growth_rate(self, usage: MemoryUsage, now: float) -> None:
        if self._last_sample is not None:
            last_time, last_used_bytes = self._last_sample
            elapsed_seconds = max(now - last_time, _MIN_INTERVAL_SECONDS)
            self._growth_bytes_per_second = max(
                (usage.used_bytes - last_used_bytes) / elapsed_seconds,
                self._growth_bytes_per_second * 0.5 ** (elapsed_seconds / _GROWTH_HALF_LIFE_SECONDS),
            )
        self._last_sample = now, usage.used_bytes

    def _kill_workers(
        self, workers: list[WorkerInfo], threshold_bytes: float, reserve_bytes: float
    ) -> list[MemoryKill]:
        processes = read_processes(self._cgroup.list_pids())
        if any(process.used_bytes is None for process in processes.values()):
            return []
        trees: dict[WorkerInfo, ProcessTree] = {}
        for worker in workers:
            if worker.pid in processes:
                tree = measure_process_tree(worker.pid, processes)
                if tree.allocated_bytes >= _SIGNIFICANT_BYTES:
                    trees[worker] = tree
        # Read again, since the largest worker may have exited during the scan.
        usage = self._cgroup.read_usage()
        victims = [worker for worker in trees if worker.task_id is None]
        stopped_pids = []
        try:
            if not victims and trees and usage.available_bytes < threshold_bytes:
                # Reading `smaps` takes milliseconds, in which a running task could reach the limit.
                stopped_pids = [pid for tree in trees.values() for pid in tree.pids]
                signal_processes(stopped_pids, signal.SIGSTOP)
                usage = self._cgroup.read_usage()
                allowed_bytes = usage.available_bytes - reserve_bytes
                pending_sizes = (measure_pending_bytes(pid, _SIGNIFICANT_BYTES) for pid in stopped_pids)
                if allowed_bytes < 0 or sum(pending_sizes) > allowed_bytes:
                    victims = [max(trees, key=lambda worker: trees[worker].used_bytes)]
            self._killed_pids = [pid for worker in victims for pid in trees[worker].pids]
            signal_processes(self._killed_pids, signal.SIGKILL)
        finally:
            signal_processes(stopped_pids, signal.SIGCONT)
        return [
            MemoryKill(worker, min(trees[worker].used_bytes, usage.used_bytes), usage, len(trees) > 1)
            for worker in victims
        ]
