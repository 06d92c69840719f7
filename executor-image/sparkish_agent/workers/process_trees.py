"""Measures the memory of each worker together with the processes that its tasks started."""

import os
import re
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from sparkish.usage.cgroup import read_kernel_file

_STATUS_LINE = re.compile(r"\n(State|PPid|Threads|RssAnon|RssShmem):\s+(\w+)")
_SMAPS_LINE = re.compile(rb"\n(?:Size|Anonymous): +(\d+)")


class ProcessInfo(NamedTuple):
    parent_pid: int
    group_id: int
    # Resident anonymous and shared memory. None if the process is exiting: its memory is being freed.
    used_bytes: int | None


class ProcessTree(NamedTuple):
    # The worker is first.
    pids: list[int]
    # A page that several of the processes share is counted once for each.
    used_bytes: int
    # `used_bytes` less what the worker inherited from the fork server.
    allocated_bytes: int


def read_processes(pids: Iterable[int]) -> dict[int, ProcessInfo]:
    """Return those of `pids` that have not finished exiting."""
    processes = {}
    for pid in pids:
        with suppress(OSError):
            status = dict(_STATUS_LINE.findall(read_kernel_file(f"/proc/{pid}/status")))
            if status["State"] not in "ZX" or int(status["Threads"]) > 1:
                used_bytes = None
                if "RssAnon" in status:
                    used_bytes = (int(status["RssAnon"]) + int(status["RssShmem"])) << 10
                processes[pid] = ProcessInfo(int(status["PPid"]), os.getpgid(pid), used_bytes)
    return processes


def measure_process_tree(worker_pid: int, processes: Mapping[int, ProcessInfo]) -> ProcessTree:
    """Return the tree of `worker_pid`: its process group, and descendants that have left the group."""
    pids = [worker_pid]
    for tree_pid in pids:
        pids += [
            pid
            for pid, process in processes.items()
            if tree_pid in (process.parent_pid, process.group_id) and pid not in pids
        ]
    used_bytes = sum(processes[pid].used_bytes or 0 for pid in pids)
    fork_server = processes.get(processes[worker_pid].parent_pid)
    inherited_bytes = (fork_server.used_bytes or 0) if fork_server else 0
    return ProcessTree(pids, used_bytes, max(used_bytes - inherited_bytes, 0))


def measure_pending_bytes(pid: int, min_resident_bytes: int) -> int:
    """Return the size of the pages that `pid` has allocated and not yet written, as in a half-filled array.

    Only mappings with `min_resident_bytes` of anonymous memory count, which excludes stacks and idle buffers.
    """
    sizes = []
    with suppress(OSError), open(f"/proc/{pid}/smaps", "rb") as file:
        sizes = [int(kib) << 10 for kib in _SMAPS_LINE.findall(file.read())]
    return sum(
        mapped_bytes - resident_bytes
        for mapped_bytes, resident_bytes in zip(sizes[::2], sizes[1::2], strict=False)
        if resident_bytes >= min_resident_bytes
    )


def signal_processes(pids: Iterable[int], signal_number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal_number)
