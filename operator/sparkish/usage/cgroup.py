"""Reads the memory, the CPU time and the processes of a cgroup, under cgroup v1 or v2."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple


class _MemoryFiles(NamedTuple):
    limit: str
    total: str
    high_water: str
    oom_kills: str


_V2_FILES = _MemoryFiles("memory.max", "memory.current", "memory.peak", "memory.events")
_V1_FILES = _MemoryFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"
)
_V2_CPU_FILE, _V1_CPU_FILE = "cpu.stat", "cpuacct.usage"
_ROOT, _MEMBERSHIP_PATH = "/sys/fs/cgroup", "/proc/self/cgroup"
# The `memory.stat` keys of what the kernel cannot reclaim without swap. The anonymous LRU lists include tmpfs
# and shared memory. Unlike `anon`, they exclude the pages that an allocator has released with MADV_FREE.
_LRU_KEYS = ("active_anon", "inactive_anon", "unevictable")
_V2_KERNEL_KEYS = ("kernel_stack", "pagetables", "percpu", "sock", "vmalloc", "slab_unreclaimable")
_V2_STAT_LINE = re.compile(rf"\n({'|'.join((*_LRU_KEYS, *_V2_KERNEL_KEYS, 'shmem'))}) (\d+)")
_V1_STAT_LINE = re.compile(rf"\ntotal_({'|'.join((*_LRU_KEYS, 'shmem'))}) (\d+)")
# Cgroup v2 writes "max" for no limit, and v1 a number of about this size.
_UNLIMITED_BYTES = 1 << 63
_READ_BYTES = 64 << 10


class MemoryUsage(NamedTuple):
    limit_bytes: int
    # Excludes the page cache and other reclaimable memory.
    used_bytes: int
    # The part of `used_bytes` that is in tmpfs files and shared memory.
    shmem_bytes: int

    @property
    def available_bytes(self) -> int:
        return self.limit_bytes - self.used_bytes


class MemoryCounters(NamedTuple):
    # None without a limit.
    limit_bytes: int | None
    # As in `MemoryUsage`.
    used_bytes: int
    # The rest of the cgroup's memory, which is mostly page cache.
    cache_bytes: int
    # The peak of the sum of those two. 0 under cgroup v2 before Linux 5.19, which does not record it.
    high_water_bytes: int
    page_fault_count: int
    oom_kill_count: int


def find_memory_cgroup(root: str = _ROOT, membership_path: str = _MEMBERSHIP_PATH) -> str | None:
    """Return the directory of this container's memory cgroup, or None if it is not mounted under `root`."""
    for directory, is_v2 in _list_candidates("memory", root, membership_path):
        files = _V2_FILES if is_v2 else _V1_FILES
        if all(os.path.exists(f"{directory}/{name}") for name in (files.limit, "memory.stat")):
            return directory
    return None


def find_cpu_cgroup(
    memory_cgroup: str, root: str = _ROOT, membership_path: str = _MEMBERSHIP_PATH
) -> str | None:
    """Return the directory of the cgroup that counts the CPU time of the container of `memory_cgroup`."""
    if os.path.exists(f"{memory_cgroup}/{_V2_CPU_FILE}"):
        return memory_cgroup
    for directory, _ in _list_candidates("cpuacct", root, membership_path):
        if os.path.exists(f"{directory}/{_V1_CPU_FILE}"):
            return directory
    return None


def _list_candidates(controller: str, root: str, membership_path: str) -> Iterator[tuple[str, bool]]:
    """Yield `(directory, is_v2)` for each path at which this process's cgroup of `controller` may be."""
    if not os.path.exists(membership_path):
        return
    for line in read_kernel_file(membership_path).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount_point = f"{root}/{controller}" if controllers else root
            # A privileged container sees the node's whole hierarchy. Others mount their own cgroup.
            yield mount_point + path.rstrip("/"), not controllers
            yield mount_point, not controllers


class CpuCgroup:
    """The CPU accounting of the cgroup at `directory`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        # Under cgroup v1, the `cpu` controller may share the directory, and has a different `cpu.stat`.
        self._is_v1 = os.path.exists(f"{directory}/{_V1_CPU_FILE}")

    def read_cpu_seconds(self) -> float:
        """Return the user and system time of all processes that have run in the cgroup."""
        if self._is_v1:
            return int(read_kernel_file(f"{self._directory}/{_V1_CPU_FILE}")) / 1e9
        return _find_value(read_kernel_file(f"{self._directory}/{_V2_CPU_FILE}"), "usage_usec") / 1e6


class MemoryCgroup:
    """The cgroup at `directory`. Each call reads the current values, since a pod can be resized in place."""

    def __init__(self, directory: str) -> None:
        is_v2 = os.path.exists(f"{directory}/{_V2_FILES.limit}")
        self._directory = directory
        self._files = _V2_FILES if is_v2 else _V1_FILES
        self._page_fault_key = "pgfault" if is_v2 else "total_pgfault"
        self._has_high_water_mark = os.path.exists(f"{directory}/{self._files.high_water}")
        self._stat_line = _V2_STAT_LINE if is_v2 else _V1_STAT_LINE

    def read_usage(self) -> MemoryUsage:
        return self._build_usage(self._read_file("memory.stat"))

    def read_counters(self) -> MemoryCounters:
        files = self._files
        high_water_bytes = int(self._read_file(files.high_water)) if self._has_high_water_mark else 0
        stat_text = self._read_file("memory.stat")
        total_bytes = int(self._read_file(files.total))
        limit_bytes, used_bytes, _ = self._build_usage(stat_text)
        return MemoryCounters(
            limit_bytes=limit_bytes if limit_bytes < _UNLIMITED_BYTES // 2 else None,
            used_bytes=used_bytes,
            cache_bytes=max(total_bytes - used_bytes, 0),
            high_water_bytes=high_water_bytes,
            page_fault_count=_find_value(stat_text, self._page_fault_key),
            oom_kill_count=_find_value(self._read_file(files.oom_kills), "oom_kill"),
        )

    def _read_file(self, name: str) -> str:
        return read_kernel_file(f"{self._directory}/{name}")

    def _build_usage(self, stat_text: str) -> MemoryUsage:
        limit = self._read_file(self._files.limit).strip()
        byte_counts = {key: int(value) for key, value in self._stat_line.findall("\n" + stat_text)}
        shmem_bytes = byte_counts.pop("shmem", 0)
        limit_bytes = _UNLIMITED_BYTES if limit == "max" else int(limit)
        return MemoryUsage(limit_bytes, sum(byte_counts.values()), shmem_bytes)

    def list_pids(self) -> list[int]:
        with open(f"{self._directory}/cgroup.procs", "rb") as file:
            return [int(line) for line in file]


def _find_value(text: str, key: str) -> int:
    """Return the value of `key` in `text`, which has a key and a value per line, or 0 if it is absent."""
    match = re.search(rf"\n{key} (\d+)", "\n" + text)
    return int(match[1]) if match else 0


def read_kernel_file(path: str) -> str:
    """Return the text of a small file of procfs or cgroupfs, with fewer system calls than `open` makes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _READ_BYTES).decode(errors="replace")
    finally:
        os.close(descriptor)
