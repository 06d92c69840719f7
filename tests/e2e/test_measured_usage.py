"""The peak memory and CPU time in an app's status, against the cgroup counters that `kubectl exec` reads."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.e2e.support.kube import get_name

ROLES = ("driver", "executor")
MIB = 1 << 20
# Prints the CPU time in microseconds, the high-water mark and the page cache, under cgroup v2 or v1.
READ_COUNTERS = """
cd /sys/fs/cgroup
if [ -e memory.stat ]; then
    read -r _ microseconds < cpu.stat && echo $microseconds && cat memory.peak
else
    echo $(($(cat cpuacct/cpuacct.usage) / 1000)) && cd memory && cat memory.max_usage_in_bytes
fi
while read -r key value; do
    case $key in active_file | inactive_file) cache=$((cache + value)) ;; esac
done < memory.stat
echo $cache
"""
# Prints the peak of anonymous and shared memory, which it reads every 5 ms until its standard input closes.
POLL_MEMORY = """
import os, select
is_v2 = os.path.exists("/sys/fs/cgroup/memory.stat")
peak_bytes = 0
print("ready", flush=True)
while not select.select([0], [], [], 0.005)[0]:
    with open("/sys/fs/cgroup/memory.stat" if is_v2 else "/sys/fs/cgroup/memory/memory.stat") as file:
        stat = dict(map(str.split, file))
    peak_bytes = max(peak_bytes, int(stat["anon" if is_v2 else "rss"]) + int(stat["shmem"]))
print(peak_bytes)
"""


def submit_app(kube, source, core_request="100m", memory="1Gi", **spec):
    executor = {"instances": 1, "cores": 2, "coreRequest": core_request, "memory": memory}
    return App.submit(kube, build_script(source), executor=executor, **spec)


def build_exec_arguments(app, role, *command):
    (pod,) = app.list_pods(role)
    return ["exec", "-i", get_name(pod), "-c", role, "--", *command]


def read_counters(app, role):
    """Return the container's CPU seconds, and the bytes of its high-water mark and of its page cache."""
    arguments = build_exec_arguments(app, role, "sh", "-c", READ_COUNTERS)
    microseconds, high_water_bytes, cache_bytes = map(
        int, app.kube.run_kubectl(*arguments, stdin="").stdout.split()
    )
    return microseconds / 1e6, high_water_bytes, cache_bytes


def read_counters_and_finish(app):
    """Return each role's counters at the script's breakpoint `end`, and then the final `status.usage`."""
    wait_until_paused(app, "end")
    with ThreadPoolExecutor() as pool:
        counters = dict(zip(ROLES, pool.map(read_counters, [app, app], ROLES), strict=True))
    resume_script(app, "end", check=False)
    app.wait_for_output()
    return counters, app.status["usage"]


def assert_within_tolerance(role, usage, cpu_seconds, peak_bytes):
    actual = usage[role]["usedCoreSeconds"], usage[role]["peakMemoryBytes"] / MIB
    expected = cpu_seconds, peak_bytes / MIB
    print(role, "(CPU seconds, peak MiB) in the status:", actual, "and in the cgroup:", expected)
    assert actual == pytest.approx(expected, rel=0.1)


def test_short_spikes_and_cpu_time_agree_with_the_cgroup(kube):
    source = """
        import subprocess

        def use_resources(mib):
            len(b"x" * (mib << 20))
            subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 2: pass"])

        with SparkContext() as sc:
            sc.parallelize([200, 300], 2).foreach(use_resources)
        # The executor outlives the first context, and the driver peaks without one.
        use_resources(250)
        sc = SparkContext()
        sc.range(2).count()
        pause_at("end")
        """
    counters, usage = read_counters_and_finish(submit_app(kube, source))

    for role, (cpu_seconds, high_water_bytes, cache_bytes) in counters.items():
        # The only page cache is that of the image's files, if this container was the first to read them.
        assert_within_tolerance(role, usage, cpu_seconds, high_water_bytes - cache_bytes)
    # The sampler also reads the high-water mark. These bounds follow from the script's allocations alone.
    assert 250 * MIB < usage["driver"]["peakMemoryBytes"] < 350 * MIB
    assert 300 * MIB < usage["executor"]["peakMemoryBytes"] < 600 * MIB


@pytest.mark.slow
def test_peak_of_a_large_shuffle_and_save_includes_tmpfs_and_excludes_the_page_cache(kube, shared_directory):
    source = """
        import tempfile

        def write_temporary_file(_):
            with tempfile.TemporaryFile() as file:
                for _ in range(100):
                    file.write(bytes(1 << 20))

        def fill_tmpfs(_):
            with open("/tmpfs/file", "wb") as file:
                file.write(bytes(64 << 20))

        sc = SparkContext()
        wait_for_executors(sc, 1)
        pause_at("start")
        sc.range(1, numSlices=1).foreach(fill_tmpfs)
        sc.range(6, numSlices=6).foreach(write_temporary_file)
        pairs = sc.range(50_000, numSlices=12).map(lambda index: (index % 2000, os.urandom(10_000)))
        groups = pairs.groupByKey(12)
        groups.mapValues(lambda values: b"".join(values)[:50_000].hex()).saveAsTextFile("/shared/output")
        rows = groups.mapValues(lambda values: next(iter(values)) * 2).collect()
        pause_at("end")
        """
    _, spec = shared_directory
    spec["volumes"].append({"name": "tmpfs", "emptyDir": {"medium": "Memory"}})
    spec["volumeMounts"].append({"name": "tmpfs", "mountPath": "/tmpfs"})
    app = submit_app(kube, source, "500m", "512Mi", **spec)
    wait_until_paused(app, "start")
    pollers = {
        role: subprocess.Popen(
            ["kubectl", *kube.flags, *build_exec_arguments(app, role, "python", "-Sc", POLL_MEMORY)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for role in ROLES
    }
    assert all(poller.stdout.readline() == "ready\n" for poller in pollers.values())
    resume_script(app, "start")
    wait_until_paused(app, "end")
    polled_peaks = {role: int(poller.communicate()[0]) for role, poller in pollers.items()}
    counters, usage = read_counters_and_finish(app)

    for role, (cpu_seconds, high_water_bytes, _) in counters.items():
        print(role, "high-water mark with the page cache, in MiB:", high_water_bytes / MIB)
        assert_within_tolerance(role, usage, cpu_seconds, polled_peaks[role])
    assert counters["executor"][1] > 1.5 * usage["executor"]["peakMemoryBytes"]
    # The shuffle's files, and the spills of the two running tasks.
    assert 5e8 < usage["executor"]["peakScratchBytes"] < 7e8
