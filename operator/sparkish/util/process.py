"""Operating system processes: resource limits, fatal signals, and cleanup after a kill."""

import os
import signal
from contextlib import suppress
from typing import TextIO

# Under cgroup v2 and v1.
_MEMORY_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def trim_heap() -> None:
    """Return freed memory to the system. Only glibc retains it, and only glibc has `malloc_trim`."""
    import ctypes

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def get_usable_cores() -> int:
    """Return the number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_usable_memory() -> int:
    """Return the machine's memory in bytes, or the limit of this process's container if that is lower."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit_path in _MEMORY_LIMIT_PATHS:
        with suppress(OSError, ValueError), open(limit_path) as file:
            memory_bytes = min(memory_bytes, int(file.read()))
    return memory_bytes


def kill_process_group(group_id: int) -> None:
    # The group may no longer exist. macOS raises PermissionError if only zombies remain.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


def describe_signal(signal_number: int) -> str:
    """Return a phrase such as "was killed by SIGSEGV", to follow the name of a process."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(signal_number).name}"
    return f"was killed by signal {signal_number}"


class ExitCleanup:
    """Runs the shell command `command` when this process exits, even by SIGKILL, unless it is cancelled.

    A child shell waits for EOF on a pipe from this process. The command gets `argument` as `$0`, and writes
    to `output`.
    """

    def __init__(self, command: str, argument: str, output: TextIO | None = None) -> None:
        # Imported here because agents import this module while they start, and never create an instance.
        import subprocess

        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; {command}", argument],
            stdin=subprocess.PIPE,
            stdout=output or subprocess.DEVNULL,
            # The shell must survive a signal to this process's whole group.
            start_new_session=True,
        )

    def cancel(self) -> None:
        """Kill the shell, so that the command never runs."""
        with self._shell:
            self._shell.kill()


def remove_directory_on_exit(directory: str) -> ExitCleanup:
    """Remove `directory` when this process exits, unless the returned cleanup is cancelled."""
    return ExitCleanup('rm -rf -- "$0"', directory)
