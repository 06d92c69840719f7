"""When the memory monitor polls and which worker it kills, with real processes and a scripted usage."""

import signal
import subprocess
import sys

import pytest

from sparkish.usage.cgroup import MemoryUsage
from sparkish_agent.workers.memory_monitor import MemoryMonitor, WorkerInfo

LIMIT_MIB = 1024
WORKER_SOURCE = """
import mmap, sys
written_mib, pending_mib = map(int, sys.argv[1:])
data = mmap.mmap(-1, (written_mib + pending_mib << 20) + 1, flags=mmap.MAP_PRIVATE)
# The flag keeps the kernel from merging this mapping with an adjacent one.
data.madvise(mmap.MADV_DONTFORK)
data.write(b"x" * (written_mib << 20))
print(flush=True)
sys.stdin.read()
"""


class MonitorHarness:
    """Acts as the cgroup of the monitor. It lists only the workers, so they inherit no memory."""

    def __init__(self):
        self.processes, self._workers = [], []
        self.monitor = MemoryMonitor(self, 1, lambda: self._workers)
        self._used_bytes = self._now = 0

    def read_usage(self):
        return MemoryUsage(LIMIT_MIB << 20, self._used_bytes, 0)

    def list_pids(self):
        return [process.pid for process in self.processes]

    def start_worker(self, mib, task_id, pending_mib=0):
        command = [sys.executable, "-S", "-c", WORKER_SOURCE, str(mib), str(pending_mib)]
        self.processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.processes[-1].stdout.readline()
        self._workers.append(WorkerInfo(len(self._workers), self.processes[-1].pid, task_id))

    def check_memory(self, available_mib, after_seconds=1000):
        """Return the slot of each killed worker, and whether other tasks shared the memory."""
        self._used_bytes = (LIMIT_MIB - available_mib) << 20
        self._now += after_seconds
        return [(kill.worker.slot, kill.is_memory_shared) for kill in self.monitor.check_memory(self._now)]


@pytest.fixture
def harness():
    harness = MonitorHarness()
    yield harness
    for process in harness.processes:
        process.kill()
        process.stdin.close()
        process.stdout.close()
        process.wait()


def test_largest_task_is_killed_only_within_the_reserve(harness):
    for task_id, mib in enumerate((15, 40, 0)):
        harness.start_worker(mib, task_id)
    assert harness.check_memory(available_mib=17) == []
    assert harness.check_memory(available_mib=15) == [(1, True)]
    assert harness.processes[1].wait() == -signal.SIGKILL
    assert harness.check_memory(available_mib=15) == [(0, False)]
    harness.processes[0].wait()
    # The last worker has allocated less than `_SIGNIFICANT_BYTES`.
    assert harness.check_memory(available_mib=1) == []


def test_fast_allocation_that_cannot_fit_is_killed_within_an_eighth_of_the_limit(harness):
    harness.start_worker(15, task_id=0, pending_mib=120)
    assert harness.check_memory(available_mib=900) == []
    assert harness.check_memory(available_mib=129, after_seconds=0.01) == []
    assert harness.check_memory(available_mib=127, after_seconds=0.001) == [(0, False)]


def test_fast_allocation_that_fits_is_not_killed(harness):
    harness.start_worker(15, task_id=0, pending_mib=50)
    # This mapping is not being filled.
    harness.start_worker(0, task_id=1, pending_mib=500)
    assert harness.check_memory(available_mib=900) == []
    assert harness.check_memory(available_mib=70, after_seconds=0.01) == []
    # The worker would not exit if it were still stopped.
    harness.processes[0].stdin.close()
    assert harness.processes[0].wait(timeout=30) == 0


def test_idle_worker_is_killed_before_any_task(harness):
    harness.start_worker(40, task_id=0)
    harness.start_worker(15, task_id=None)
    harness.start_worker(0, task_id=None)
    assert harness.check_memory(available_mib=33) == []
    assert [slot for slot, _ in harness.check_memory(available_mib=31)] == [1]
    harness.start_worker(15, task_id=None)
    harness.processes[1].wait()
    assert [slot for slot, _ in harness.check_memory(available_mib=1)] == [3]


def test_no_worker_is_killed_until_the_last_victim_has_exited(harness, monkeypatch):
    harness.start_worker(40, task_id=0)
    harness.start_worker(15, task_id=1)
    with monkeypatch.context() as patch:
        patch.setattr("os.kill", lambda pid, signal_number: None)
        assert harness.check_memory(available_mib=1) == [(0, True)]
    assert harness.check_memory(available_mib=1) == []


def test_polling_is_frequent_only_near_the_limit(harness):
    intervals = []
    for available_mib, after_seconds in ((1000, 1000), (200, 1000), (20, 1000), (15, 0.001)):
        harness.check_memory(available_mib, after_seconds)
        intervals.append(harness.monitor.interval_seconds)
    assert intervals == pytest.approx([0.1, 0.0225, 0.004, 0.001], rel=0.01)
