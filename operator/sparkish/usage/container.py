"""Samples a container's CPU time and unreclaimable memory from its cgroup."""

import mmap
from collections.abc import Callable, Iterable, Mapping

from sparkish.usage.cgroup import CpuCgroup, MemoryCgroup, MemoryCounters
from sparkish.usage.processes import ProcessMemory, SpikeDetector, get_largest_peak, read_process_memory
from sparkish.usage.sample import Sample

# The kernel batches its counters per CPU, so a smaller decrease of the page cache may be only their lag.
_COUNTER_LAG_BYTES = 4 << 20


class ContainerSource:
    """The `SampleSource` of a pod.

    The kernel's high-water mark of a cgroup includes the page cache, which any large file fills up to the
    limit. The peak between two samples is therefore derived from that mark and those of the processes.
    """

    def __init__(
        self,
        memory_cgroup: MemoryCgroup,
        cpu_cgroup: CpuCgroup,
        read_processes: Callable[[Iterable[int]], Mapping[int, ProcessMemory]] = read_process_memory,
    ) -> None:
        self._memory_cgroup = memory_cgroup
        self._cpu_cgroup = cpu_cgroup
        self._read_processes = read_processes
        self._spike_detector = SpikeDetector()
        self._last_counters: MemoryCounters | None = None

    def read_sample(self) -> Sample:
        cgroup = self._memory_cgroup
        processes, counters = self._spike_detector.read_with_total(
            cgroup.list_pids(), lambda _: cgroup.read_counters(), self._read_processes
        )
        last_counters, self._last_counters = self._last_counters, counters
        # The cgroup's mark bounds the sum, since processes may peak at different times or by mapping files.
        min_cache_bytes = min(counters.cache_bytes, last_counters.cache_bytes) if last_counters else 0
        process_peak_bytes = min(
            counters.used_bytes + self._spike_detector.measure_freed_bytes(processes),
            (counters.high_water_bytes or counters.limit_bytes or 1 << 63) - min_cache_bytes,
        )
        cgroup_peak_bytes = _compute_cgroup_peak(last_counters, counters) if last_counters else 0
        return Sample(
            self._cpu_cgroup.read_cpu_seconds(),
            max(counters.used_bytes, process_peak_bytes, cgroup_peak_bytes),
            get_largest_peak(processes),
            counters.limit_bytes,
            is_out_of_memory=counters.oom_kill_count > 0,
        )


def _compute_cgroup_peak(previous: MemoryCounters, current: MemoryCounters) -> int:
    """Return the peak between two samples that the cgroup's high-water mark shows, or 0 if it shows none.

    This covers processes that have exited, and those whose spikes coincided.
    """
    if current.oom_kill_count > previous.oom_kill_count:
        # The kernel reclaims the page cache before it kills a process.
        return current.high_water_bytes or current.limit_bytes or 0
    has_risen = current.high_water_bytes > previous.high_water_bytes
    if not has_risen or current.cache_bytes < previous.cache_bytes - _COUNTER_LAG_BYTES:
        # A file that has since been deleted may have raised the mark.
        return 0
    # So may one that was both written and deleted between the samples, but writing causes no page faults.
    faulted_bytes = (current.page_fault_count - previous.page_fault_count) * mmap.PAGESIZE
    return min(current.high_water_bytes - current.cache_bytes, previous.used_bytes + faulted_bytes)
