"""Samples the CPU time and the unreclaimable memory of a process and its descendants, without a cgroup."""

import os
from collections.abc import Mapping

from sparkish.usage.cgroup import read_kernel_file
from sparkish.usage.processes import (
    ProcessMemory,
    ProcessTimes,
    SpikeDetector,
    get_largest_peak,
    read_process_times,
    read_proportional_bytes,
)
from sparkish.usage.sample import Sample


class ProcessTreeSource:
    """The `SampleSource` of a driver or an executor that shares its machine with other programs.

    The tree of `root_pid` leaves out the children in `excluded_pids`, and their descendants. Another thread
    may add to that set, and this class removes the children that have been waited for.
    """

    def __init__(self, root_pid: int, excluded_pids: set[int]) -> None:
        self._root_pid = root_pid
        self._excluded_pids = excluded_pids
        # The last reading of each member. A parent precedes its children.
        self._members: dict[int, ProcessTimes] = {}
        # The processes whose membership is decided. None before the first sample.
        self._seen_pids: set[int] | None = None
        # Adds the members that exited as orphans, and subtracts the excluded children.
        self._cpu_correction_seconds = 0.0
        self._spike_detector = SpikeDetector()
        self._peak_bytes = 0

    def read_sample(self) -> Sample:
        self._update_members()
        self._add_new_members()
        cpu_seconds = sum(times.cpu_seconds + times.children_cpu_seconds for times in self._members.values())
        processes, used_bytes = self._spike_detector.read_with_total(
            list(self._members), self._read_used_bytes
        )
        self._peak_bytes = max(
            self._peak_bytes, used_bytes + self._spike_detector.measure_freed_bytes(processes)
        )
        return Sample(
            cpu_seconds + self._cpu_correction_seconds, self._peak_bytes, get_largest_peak(processes)
        )

    def _read_used_bytes(self, processes: Mapping[int, ProcessMemory]) -> int:
        """Return the memory of `processes` with shared pages counted once, or 0 if it is no new peak."""
        # Reading page tables is expensive, and this upper bound is not.
        if sum(memory.peak_unreclaimable_bytes for memory in processes.values()) <= self._peak_bytes:
            return 0
        return sum(read_proportional_bytes(pid, memory) for pid, memory in processes.items())

    def _update_members(self) -> None:
        """Read the members again. The kernel adds the CPU time of an exited process to its parent's.

        Parents are read first, so that a child that exits meanwhile is never counted twice.
        """
        last_members = self._members
        members = {}
        if root_times := self._read_root_times():
            members[self._root_pid] = root_times
        for pid, last_times in last_members.items():
            if pid == self._root_pid or pid in self._excluded_pids:
                continue
            times = read_process_times(pid)
            if times is not None and times.start_time == last_times.start_time:
                members[pid] = times
            elif last_times.parent_pid not in last_members:
                self._cpu_correction_seconds += last_times.cpu_seconds + last_times.children_cpu_seconds
        self._members = members

    def _read_root_times(self) -> ProcessTimes | None:
        """Read the root, and discount the CPU time that it has inherited from excluded children."""
        times = read_process_times(self._root_pid)
        reaped_pids = [pid for pid in list(self._excluded_pids) if not os.path.exists(f"/proc/{pid}")]
        if reaped_pids and (times := read_process_times(self._root_pid)):
            self._excluded_pids.difference_update(reaped_pids)
            last_times = self._members.get(self._root_pid)
            last_seconds = last_times.children_cpu_seconds if last_times else 0.0
            self._cpu_correction_seconds -= times.children_cpu_seconds - last_seconds
        return times

    def _add_new_members(self) -> None:
        """Add the descendants that have started since the last sample. Not every kernel lists children."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        if self._seen_pids is None:
            # Unless the PIDs have wrapped around, the lower ones are older than the root.
            has_wrapped = int(read_kernel_file("/proc/loadavg").split()[-1]) < self._root_pid
            self._seen_pids = set() if has_wrapped else {pid for pid in pids if pid < self._root_pid}
        new_pids = pids - self._seen_pids - self._excluded_pids - {self._root_pid}
        candidates = {pid: times for pid in new_pids if (times := read_process_times(pid))}
        self._seen_pids = pids
        while child_pids := [pid for pid, times in candidates.items() if times.parent_pid in self._members]:
            self._members.update({pid: candidates.pop(pid) for pid in child_pids})
