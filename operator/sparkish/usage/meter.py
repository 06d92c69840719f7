"""Accumulates the samples of a driver or an executor into `ResourceUsage` events, on a background thread."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from sparkish.model.events import DRIVER_ID, ResourceUsage
from sparkish.usage.cgroup import CpuCgroup, MemoryCgroup, find_cpu_cgroup
from sparkish.usage.processes import read_process_memory, read_start_time
from sparkish.usage.sample import SampleSource
from sparkish.usage.scratch import ScratchScanner

_INTERVAL_SECONDS = 0.1
# While the processes use less than this fraction of a core.
_IDLE_CORES, _IDLE_INTERVAL_SECONDS = 0.02, 0.5
# The interval grows if sampling would take more than this fraction of a core. Outside a container, a sample
# reads every process, and no memory limit depends on it.
_MAX_SAMPLING_CORES, _MAX_TREE_SAMPLING_CORES = 0.005, 0.002
_SCANNED_FILES_PER_SAMPLE, _SCANNED_FILES_AT_END = 100, 20_000
# Growth by this factor is reported at once, so that the last report of a lost process is close to the truth.
_REPORT_GROWTH_FACTOR = 1.05
_REPORT_INTERVAL_SECONDS = 5.0


class UsageMeter:
    """The usage of one driver or executor process, across all of its contexts. It is thread-safe.

    `usage` is the latest result, which can be read without blocking. It is None before the first sample, and
    always if there is no `source`. Its values never decrease. `start_time` is a reading of `clock`.
    """

    def __init__(
        self,
        executor_id: str,
        source: SampleSource | None,
        start_time: float,
        clock: Callable[[], float] = time.monotonic,
        max_sampling_cores: float = _MAX_SAMPLING_CORES,
    ) -> None:
        self.usage: ResourceUsage | None = None
        # The owner of the process may replace this at any time.
        self.scratch_scanner: ScratchScanner | None = None
        self._subscriber: Callable[[], object] | None = None
        self._initial_usage = ResourceUsage(start_time, executor_id, 0.0, 0, 0)
        self._source = source
        self._clock = clock
        self._max_sampling_cores = max_sampling_cores
        self._lock = threading.Lock()
        self._reported_usage: ResourceUsage | None = None
        self._is_sampling = False
        # The memory in use when the agent last killed a task at the limit, or 0.
        self._memory_kill_bytes = 0

    def set_subscriber(self, subscriber: Callable[[], object] | None) -> None:
        """Call `subscriber` on the sampling thread whenever `usage` is due to be reported."""
        self._subscriber, self._reported_usage = subscriber, None

    def record_memory_kill(self, used_bytes: int) -> None:
        """Record that a task was killed at the memory limit, while the executor used `used_bytes`."""
        self._memory_kill_bytes = max(self._memory_kill_bytes, used_bytes)

    def read_usage(self, max_file_count: int = _SCANNED_FILES_AT_END) -> ResourceUsage | None:
        """Take a sample that scans up to `max_file_count` scratch files, and return the updated `usage`."""
        if self._source is None:
            return None
        # A sample is skipped if, for example, the script has used up the process's file descriptors.
        with self._lock, suppress(OSError):
            sample = self._source.read_sample()
            scanner, last_usage, now = self.scratch_scanner, self.usage or self._initial_usage, self._clock()
            scratch_bytes = scanner.measure_bytes(max_file_count) if scanner else 0
            self.usage = replace(
                last_usage,
                time=now,
                cpu_seconds=max(last_usage.cpu_seconds, round(sample.cpu_seconds, 3)),
                peak_memory_bytes=max(
                    last_usage.peak_memory_bytes, sample.peak_memory_bytes, self._memory_kill_bytes
                ),
                peak_scratch_bytes=max(last_usage.peak_scratch_bytes, scratch_bytes),
                uptime_seconds=round(now - self._initial_usage.time, 3),
                memory_limit_bytes=sample.memory_limit_bytes,
                peak_worker_memory_bytes=max(
                    last_usage.peak_worker_memory_bytes or 0, sample.peak_process_bytes
                ),
                is_out_of_memory=sample.is_out_of_memory or self._memory_kill_bytes > 0,
            )
        return self.usage

    def report_if_due(self) -> None:
        """Take a sample, and call the subscriber if it has grown or the report interval has elapsed."""
        usage = self.read_usage(_SCANNED_FILES_PER_SAMPLE)
        subscriber, reported_usage = self._subscriber, self._reported_usage
        if usage and subscriber and (reported_usage is None or _is_report_due(reported_usage, usage)):
            self._reported_usage = usage
            subscriber()

    def start_sampling(self) -> Callable[[], None]:
        """Call `report_if_due` periodically on a thread, and return the function that stops it.

        If an earlier call's thread is running, that continues, and the returned function does nothing.
        """
        if self._is_sampling or self._source is None:
            return lambda: None
        stop_event = threading.Event()
        thread = threading.Thread(
            target=self._run_sampler, args=(stop_event,), name="sparkish-usage", daemon=True
        )

        def stop_sampling() -> None:
            self._is_sampling = False
            stop_event.set()
            thread.join()

        thread.start()
        self._is_sampling = True
        return stop_sampling

    def _run_sampler(self, stop_event: threading.Event) -> None:
        interval_seconds = _INTERVAL_SECONDS
        while not stop_event.wait(interval_seconds):
            last_usage, start_cpu_seconds = self.usage or self._initial_usage, time.thread_time()
            self.report_if_due()
            usage = self.usage or self._initial_usage
            is_idle = usage.cpu_seconds - last_usage.cpu_seconds < _IDLE_CORES * interval_seconds
            interval_seconds = max(
                _IDLE_INTERVAL_SECONDS if is_idle else _INTERVAL_SECONDS,
                (time.thread_time() - start_cpu_seconds) / self._max_sampling_cores,
            )


def _is_report_due(reported_usage: ResourceUsage, usage: ResourceUsage) -> bool:
    return (
        usage.time - reported_usage.time >= _REPORT_INTERVAL_SECONDS
        or usage.cpu_seconds > reported_usage.cpu_seconds * _REPORT_GROWTH_FACTOR
        or usage.peak_memory_bytes > reported_usage.peak_memory_bytes * _REPORT_GROWTH_FACTOR
        or usage.peak_scratch_bytes > reported_usage.peak_scratch_bytes * _REPORT_GROWTH_FACTOR
        or usage.is_out_of_memory != reported_usage.is_out_of_memory
    )


# The agents that this process runs as a local driver. They measure themselves.
local_agent_pids: set[int] = set()
# By PID, because a forked child needs a meter of its own.
_meters: dict[int, UsageMeter] = {}


def get_process_meter(
    executor_id: str = DRIVER_ID, memory_cgroup: str | None = None, root_pid: int | None = None
) -> UsageMeter:
    """Return the meter of this process. The first call creates it, and only that call's arguments apply.

    It measures the container whose cgroup is `memory_cgroup`, or else the process tree of `root_pid`, which
    defaults to this process. Without procfs, as on macOS, it measures nothing.
    """
    pid = os.getpid()
    if pid not in _meters:
        start_time = read_start_time(root_pid or pid)
        source = None if start_time is None else _create_source(memory_cgroup, root_pid or pid)
        max_cores = _MAX_SAMPLING_CORES if memory_cgroup else _MAX_TREE_SAMPLING_CORES
        _meters[pid] = UsageMeter(executor_id, source, start_time or 0.0, max_sampling_cores=max_cores)
    return _meters[pid]


def _create_source(memory_cgroup: str | None, root_pid: int) -> SampleSource | None:
    """Import only the source that is used, since this is on the path of every start."""
    if memory_cgroup and (cpu_cgroup := find_cpu_cgroup(memory_cgroup)):
        from sparkish.usage.container import ContainerSource

        return ContainerSource(MemoryCgroup(memory_cgroup), CpuCgroup(cpu_cgroup))
    # The procfs of a sandbox may lack the memory fields, and a peak of 0 would be false.
    if not read_process_memory([root_pid]):
        return None
    from sparkish.usage.process_tree import ProcessTreeSource

    return ProcessTreeSource(root_pid, local_agent_pids)
