"""Reads the CPU time and the memory of single processes from procfs."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from sparkish.usage.cgroup import read_kernel_file

T = TypeVar("T")

_MAX_READ_ATTEMPTS = 3
# A process that frees less during a sample does not invalidate it.
_NEGLIGIBLE_BYTES = 1 << 20
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_STATUS_KEYS = ("PPid", "VmSize", "VmHWM", "VmRSS", "RssAnon", "RssShmem")
_STATUS_LINE = re.compile(rf"\n({'|'.join(_STATUS_KEYS)}):\s+(\d+)")
_ROLLUP_LINE = re.compile(r"\n(Anonymous|Pss_Anon|Pss_Shmem):\s+(\d+)")


class ProcessTimes(NamedTuple):
    parent_pid: int
    cpu_seconds: float
    # Of the descendants that have exited and have been waited for.
    children_cpu_seconds: float
    # A reading of `CLOCK_BOOTTIME`.
    start_time: float


class ProcessMemory(NamedTuple):
    parent_pid: int
    virtual_bytes: int
    # The kernel's high-water mark of `resident_bytes`.
    peak_resident_bytes: int
    resident_bytes: int
    # The part of `resident_bytes` that is anonymous or shared memory, and not a mapped file.
    unreclaimable_bytes: int
    shmem_bytes: int = 0

    @property
    def peak_unreclaimable_bytes(self) -> int:
        """`peak_resident_bytes` without the files that are mapped now."""
        return self.peak_resident_bytes - self.resident_bytes + self.unreclaimable_bytes


def read_process_times(pid: int) -> ProcessTimes | None:
    """Return None if `pid` does not exist."""
    try:
        # The second field is the command's name in parentheses, which can contain any character.
        fields = read_kernel_file(f"/proc/{pid}/stat").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    user, system, children_user, children_system = map(int, fields[11:15])
    return ProcessTimes(
        parent_pid=int(fields[1]),
        cpu_seconds=(user + system) / _TICKS_PER_SECOND,
        children_cpu_seconds=(children_user + children_system) / _TICKS_PER_SECOND,
        start_time=int(fields[19]) / _TICKS_PER_SECOND,
    )


def read_start_time(pid: int) -> float | None:
    """Return when `pid` started, as a reading of `time.monotonic`. Return None without procfs."""
    if (times := read_process_times(pid)) is None:
        return None
    return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - times.start_time)


def read_process_memory(pids: Iterable[int]) -> dict[int, ProcessMemory]:
    """Return the memory of those of `pids` that have an address space of their own."""
    processes: dict[int, ProcessMemory] = {}
    for pid in pids:
        # The status of a process that is exiting has no memory fields.
        with suppress(OSError, KeyError):
            status = dict(_STATUS_LINE.findall(read_kernel_file(f"/proc/{pid}/status")))
            parent_pid, virtual, peak, resident, anonymous, shmem = (int(status[key]) for key in _STATUS_KEYS)
            processes[pid] = ProcessMemory(
                parent_pid, virtual << 10, peak << 10, resident << 10, (anonymous + shmem) << 10, shmem << 10
            )
    # Between `vfork` and `exec`, a child reports the memory of its suspended parent.
    return {
        pid: memory
        for pid, memory in processes.items()
        if (parent := processes.get(memory.parent_pid)) is None or parent[1:] != memory[1:]
    }


def read_proportional_bytes(pid: int, memory: ProcessMemory) -> int:
    """Return `memory.unreclaimable_bytes`, with each shared page divided among the processes that map it.

    This walks the page tables, which takes milliseconds per GiB.
    """
    try:
        sizes = {
            key: int(kib) << 10
            for key, kib in _ROLLUP_LINE.findall(read_kernel_file(f"/proc/{pid}/smaps_rollup"))
        }
    except OSError:
        sizes = {}
    if "Pss_Anon" not in sizes:
        # Unless it has exited, this is a setuid program or Linux before 5.3, and shared pages count in full.
        return memory.unreclaimable_bytes if read_process_memory([pid]) else 0
    # Only the shared part comes from the page tables. They lose a mapping before `memory` does, which would
    # hide a spike that is being freed.
    shared_bytes = sizes["Anonymous"] - sizes["Pss_Anon"] + max(memory.shmem_bytes - sizes["Pss_Shmem"], 0)
    return max(memory.unreclaimable_bytes - shared_bytes, 0)


def get_largest_peak(processes: Mapping[int, ProcessMemory]) -> int:
    return max((memory.peak_unreclaimable_bytes for memory in processes.values()), default=0)


class SpikeDetector:
    """Finds the memory that processes allocated and freed between two samples, from their high-water marks.

    It detects a spike only if that is the highest of its process so far.
    """

    def __init__(self) -> None:
        self._peak_bytes_by_pid: dict[int, int] = {}

    def read_with_total(
        self,
        pids: list[int],
        read_total: Callable[[Mapping[int, ProcessMemory]], T],
        read_processes: Callable[[Iterable[int]], Mapping[int, ProcessMemory]] = read_process_memory,
    ) -> tuple[Mapping[int, ProcessMemory], T]:
        """Return the memory of `pids`, and the result of `read_total` for it.

        A spike that ends between those two reads would be in neither, so they are then repeated.
        """
        for _ in range(_MAX_READ_ATTEMPTS):
            processes = read_processes(pids)
            total = read_total(processes)
            peaked_pids = [pid for pid, memory in processes.items() if self._has_peaked(pid, memory)]
            if all(
                memory.resident_bytes > processes[pid].resident_bytes - _NEGLIGIBLE_BYTES
                for pid, memory in read_processes(peaked_pids).items()
            ):
                break
        return processes, total

    def _has_peaked(self, pid: int, memory: ProcessMemory) -> bool:
        return memory.peak_resident_bytes > self._peak_bytes_by_pid.get(pid, 0)

    def measure_freed_bytes(self, processes: Mapping[int, ProcessMemory]) -> int:
        """Return by how much `processes` have shrunk from the peaks that they reached since the last call."""
        freed_bytes = sum(
            memory.peak_resident_bytes - memory.resident_bytes
            for pid, memory in processes.items()
            if self._has_peaked(pid, memory)
        )
        self._peak_bytes_by_pid = {pid: memory.peak_resident_bytes for pid, memory in processes.items()}
        return freed_bytes
