"""A container's CPU time and peak memory, from the files of cgroup v1 and v2."""

import mmap

import pytest

from sparkish.usage.cgroup import CpuCgroup, MemoryCgroup, find_cpu_cgroup
from sparkish.usage.container import ContainerSource
from sparkish.usage.processes import ProcessMemory, SpikeDetector
from tests.unit.usage.test_cgroup import write_files

MIB = 1 << 20


class Container:
    """Writes the files of a cgroup, and samples them. All sizes are in MiB."""

    def __init__(self, directory, version, has_high_water_mark=True):
        self._directory, self._version, self._has_high_water_mark = directory, version, has_high_water_mark
        self._processes = {}
        self._write_files(used=0, cache=0, mark=0)
        self._source = ContainerSource(
            MemoryCgroup(str(directory)), CpuCgroup(str(directory)), self._read_processes
        )

    def read_sample(self, processes=(), **counters):
        """`processes` has the peak and the current resident size of each process."""
        self._processes = {
            pid: ProcessMemory(0, 0, peak * MIB, resident * MIB, resident * MIB)
            for pid, (peak, resident) in enumerate(processes)
        }
        self._write_files(**counters)
        return self._source.read_sample()

    def _read_processes(self, pids):
        return {pid: self._processes[pid] for pid in pids}

    def read_peak(self, **arguments):
        return self.read_sample(**arguments).peak_memory_bytes / MIB

    def _write_files(self, used, cache, mark, faulted=0, oom_kills=0, limit=1000):
        page_fault_count = faulted * MIB // mmap.PAGESIZE
        stat = {"active_anon": used * MIB, "inactive_file": cache * MIB, "pgfault": page_fault_count}
        if self._version == 1:
            files = {
                "memory.limit_in_bytes": limit * MIB if limit else 9223372036854771712,
                "memory.usage_in_bytes": (used + cache) * MIB,
                "memory.max_usage_in_bytes": mark * MIB,
                "memory.oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {oom_kills}",
                "memory.stat": "\n".join(f"{key} 0\ntotal_{key} {value}" for key, value in stat.items()),
                "cpuacct.usage": 2_500_000_000,
                "cpu.stat": "nr_periods 7\nnr_throttled 0\nthrottled_time 0",
            }
        else:
            files = {
                "memory.max": limit * MIB if limit else "max",
                "memory.current": (used + cache) * MIB,
                "memory.events": f"low 0\nhigh 0\nmax 9\noom 5\noom_kill {oom_kills}\noom_group_kill 0",
                "memory.stat": "\n".join(f"{key} {value}" for key, value in stat.items()),
                "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000",
            } | ({"memory.peak": mark * MIB} if self._has_high_water_mark else {})
        write_files(
            self._directory,
            {name: f"{text}\n" for name, text in files.items()}
            | {"cgroup.procs": "\n".join(map(str, self._processes))},
        )


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def container(request, tmp_path):
    return Container(tmp_path, request.param)


def test_cpu_time_and_limit_are_read(container):
    sample = container.read_sample(used=100, cache=0, mark=100)
    assert (sample.cpu_seconds, sample.memory_limit_bytes, sample.is_out_of_memory) == (
        2.5,
        1000 * MIB,
        False,
    )
    assert container.read_sample(used=100, cache=0, mark=100, limit=None).memory_limit_bytes is None


def test_page_cache_that_fills_the_limit_is_not_a_peak(container):
    container.read_peak(used=100, cache=0, mark=100)
    assert container.read_peak(used=100, cache=900, mark=1000, faulted=500) == 100


def test_spike_of_an_exited_process_is_taken_from_the_cgroup_mark(container):
    container.read_peak(used=100, cache=50, mark=150)
    assert container.read_peak(used=100, cache=50, mark=450, faulted=600) == 400
    assert container.read_peak(used=100, cache=50, mark=450, faulted=1200) == 100


def test_deleted_file_that_raised_the_cgroup_mark_is_not_a_peak(container):
    container.read_peak(used=100, cache=300, mark=400)
    assert container.read_peak(used=100, cache=0, mark=500, faulted=600) == 100


def test_file_written_and_deleted_between_samples_is_not_a_peak(container):
    container.read_peak(used=100, cache=0, mark=100)
    assert container.read_peak(used=100, cache=0, mark=400, faulted=2) == 102


def test_spike_under_a_cgroup_mark_at_the_limit_is_taken_from_the_process(container):
    container.read_peak(used=100, cache=900, mark=1000, processes=[(60, 60)])
    assert container.read_peak(used=100, cache=600, mark=1000, processes=[(360, 60)]) == 400
    # The same spike is not added to later growth.
    assert container.read_peak(used=200, cache=0, mark=1000, processes=[(360, 60), (100, 100)]) == 200


def test_spike_that_ends_during_a_sample_is_not_missed():
    # The process frees its memory just after the first read, so the total never includes it.
    resident_sizes = iter([300, 50, 50, 50])

    def read_processes(_):
        resident_bytes = next(resident_sizes) * MIB
        return {1: ProcessMemory(0, 0, 300 * MIB, resident_bytes, resident_bytes)}

    detector = SpikeDetector()
    processes, used_bytes = detector.read_with_total([1], lambda _: 50 * MIB, read_processes)
    assert used_bytes + detector.measure_freed_bytes(processes) == 300 * MIB


def test_spikes_at_different_times_are_not_summed(container):
    container.read_peak(used=100, cache=50, mark=150, processes=[(50, 50), (50, 50)])
    sample = container.read_sample(used=100, cache=50, mark=450, processes=[(350, 50), (340, 50)])
    assert (sample.peak_memory_bytes, sample.peak_process_bytes) == (400 * MIB, 350 * MIB)


def test_oom_kill_by_the_kernel_is_a_peak_at_the_limit(container):
    container.read_peak(used=100, cache=900, mark=1000)
    sample = container.read_sample(used=50, cache=0, mark=1000, oom_kills=1)
    assert (sample.peak_memory_bytes, sample.is_out_of_memory) == (1000 * MIB, True)


def test_spike_is_found_on_a_kernel_without_memory_peak(tmp_path):
    container = Container(tmp_path, 2, has_high_water_mark=False)
    container.read_peak(used=100, cache=50, mark=0, processes=[(60, 60)])
    assert container.read_peak(used=100, cache=50, mark=0, processes=[(360, 60)]) == 400


@pytest.mark.parametrize(
    ("membership", "memory_directory", "cpu_file"),
    [
        ("0::/\n", "", "cpu.stat"),
        ("5:cpu,cpuacct:/kubepods/abc\n4:memory:/kubepods/abc\n", "memory", "cpuacct/cpuacct.usage"),
        ("2:cpuacct:/kubepods/abc\n1:cpu:/\n", "memory/kubepods/abc", "cpuacct/kubepods/abc/cpuacct.usage"),
    ],
)
def test_cpu_cgroup_is_found(tmp_path, membership, memory_directory, cpu_file):
    write_files(tmp_path, {"membership": membership})
    root = tmp_path / "cgroup"
    arguments = str(root / memory_directory), str(root), str(tmp_path / "membership")
    assert find_cpu_cgroup(*arguments) is None
    expected_directory = write_files((root / cpu_file).parent, {(root / cpu_file).name: "0\n"})
    assert find_cpu_cgroup(*arguments) == expected_directory
