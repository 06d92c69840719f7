"""Tasks that exceed an executor's memory, in containers that the kernel kills as a whole, as on cgroup v2."""

import textwrap

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script

# The processes of a Guaranteed pod have a low OOM score. With the highest, the agent is the kernel's
# victim, and the container ends with its first process. Under cgroup v1 that has the effect of a group kill.
GROUP_KILL_PRELUDE = """
    import pathlib

    def enable_group_kill():
        assert int(pathlib.Path("/proc/self/oom_score_adj").read_text()) <= 0
        pathlib.Path("/proc/1/oom_score_adj").write_text("1000")

    def allocate_forever(mib_per_second):
        chunks, start_time = [], time.monotonic()
        while True:
            chunks.append(b"x" * (1 << 20))
            time.sleep(max(0, start_time + len(chunks) / mib_per_second - time.monotonic()))

    def wait_for_files(*names):
        while not all(os.path.exists(f"/var/sparkish/{name}") for name in names):
            time.sleep(0.02)
    """


def submit_app(kube, source, *, cores="500m", memory="256Mi", max_failures=2, **spec):
    """Submit `source` with one Guaranteed executor, which has four slots."""
    return App.submit(
        kube,
        build_script(textwrap.dedent(GROUP_KILL_PRELUDE) + textwrap.dedent(source)),
        executor={"instances": 1, "cores": cores, "coreLimit": cores, "memory": memory},
        sparkConf={
            "spark.task.cpus": "0.25",
            "spark.task.maxFailures": str(max_failures),
            "spark.executor.maxNumFailures": "20",
        },
        **spec,
    )


def test_excess_of_one_task_costs_only_that_task(kube):
    source = """
        def run_task(partition):
            enable_group_kill()
            task = TaskContext.get()
            pathlib.Path(f"/var/sparkish/started-{partition}").touch()
            if partition == 0 and task.attemptNumber() == 0:
                wait_for_files("started-1", "started-2", "started-3")
                pathlib.Path("/var/sparkish/pid-draft").write_text(str(os.getpid()))
                os.rename("/var/sparkish/pid-draft", "/var/sparkish/pid")
                allocate_forever(200)
            wait_for_files("pid")
            while os.path.exists("/proc/" + pathlib.Path("/var/sparkish/pid").read_text()):
                time.sleep(0.02)
            return task.attemptNumber(), task.executorId()

        sc = SparkContext()
        # The blocks exceed the memory limit, so the page cache fills the container's memory.
        rows = sc.range(300, numSlices=4).map(lambda _: os.urandom(8) * (1 << 17)).cache()
        prefixes = rows.map(lambda row: row[:8]).collect()
        print("attempts", sc.range(4, numSlices=4).map(run_task).collect())
        print("cache is intact:", rows.map(lambda row: row[:8]).collect() == prefixes)
        sc.range(4, numSlices=4).foreach(lambda partition: partition or allocate_forever(200))
        """
    app = submit_app(kube, source)

    message = app.wait_for_failure()["message"]
    assert app.get_condition("Failed")["reason"] == "OutOfMemory"
    assert "attempts [(1, '1'), (0, '1'), (0, '1'), (0, '1')]\ncache is intact: True" in app.read_logs()
    for fragment in ("partition 0", "on executor 1 ", "It used 2", "limit is 256Mi", "spec.executor.memory"):
        assert fragment in message


def test_oom_kill_of_the_container_is_blamed_on_the_task_that_causes_it(kube):
    # No worker owns the pages of a tmpfs file, so the agent cannot prevent this OOM.
    source = """
        def run_task(partition):
            enable_group_kill()
            pathlib.Path(f"/var/sparkish/started-{partition}").touch()
            if TaskContext.get().attemptNumber() == 0:
                wait_for_files("started-0", "started-1", "started-2", "started-3")
                if partition != 1:
                    time.sleep(600)
            if partition == 1:
                with open("/fill/file", "wb", buffering=0) as file:
                    while True:
                        file.write(bytes(1 << 20))
        SparkContext().range(4, numSlices=4).foreach(run_task)
        """
    app = submit_app(
        kube,
        source,
        max_failures=1,
        volumes=[{"name": "fill", "emptyDir": {"medium": "Memory"}}],
        volumeMounts=[{"name": "fill", "mountPath": "/fill"}],
    )

    message = app.wait_for_failure()["message"]
    assert app.get_condition("Failed")["reason"] == "OutOfMemory"
    for fragment in ("partition 1 of stage 0 failed 2 times", "-exec-2", "256Mi", "spec.executor.memory"):
        assert fragment in message


@pytest.mark.slow
def test_dataframe_job_that_exceeds_the_memory_fails_as_out_of_memory(kube):
    source = """
        from pyspark.sql import SparkSession, functions

        allocate = functions.udf(lambda _: allocate_forever(200))
        SparkSession.builder.getOrCreate().range(1, numPartitions=1).select(allocate("id")).collect()
        """
    finished = submit_app(kube, source, memory="400Mi", max_failures=1).wait_for_failure()

    assert finished["reason"] == "OutOfMemory"
    assert "memory of 400Mi. Increase spec.executor.memory" in finished["message"]


@pytest.mark.slow
@pytest.mark.parametrize(("cores", "memory"), [("1", "1Gi"), ("1", "256Mi"), ("500m", "256Mi")])
def test_fast_allocation_is_reported_as_an_oom_whether_the_agent_or_the_kernel_kills_it(kube, cores, memory):
    """Also print the allocation rate, and in how many of 20 trials the agent was first."""
    source = """
        import ctypes, mmap

        def fill_memory(mib):
            enable_group_kill()
            memory = mmap.mmap(-1, mib << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            memory.madvise(mmap.MADV_HUGEPAGE)
            start_time = time.perf_counter()
            ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(memory)), 1, mib << 20)
            return round(mib / (time.perf_counter() - start_time))

        sc = SparkContext()
        print("MiB/s:", [sc.parallelize([160], 1).map(fill_memory).first() for _ in range(8)])
        errors = []
        for _ in range(20):
            try:
                sc.parallelize([2048], 1).foreach(fill_memory)
            except Exception as error:
                errors.append(str(error))
        print("killed by the agent:", sum("It used" in error for error in errors))
        print("OOM errors:", sum("spec.executor.memory" in error for error in errors))
        """
    output = submit_app(kube, source, cores=cores, memory=memory, max_failures=1).wait_for_output()

    print(*(line for line in output.splitlines() if line.startswith(("MiB/s", "killed"))))
    assert "OOM errors: 20" in output


@pytest.mark.slow
def test_fast_allocation_that_ends_just_under_the_limit_succeeds(kube):
    source = """
        def allocate_array(free_mib):
            import numpy
            from sparkish.usage.cgroup import MemoryCgroup, find_memory_cgroup

            available_bytes = MemoryCgroup(find_memory_cgroup()).read_usage().available_bytes
            return int(numpy.ones(available_bytes - (free_mib << 20), "uint8")[-1])

        sc = SparkContext()
        print("arrays:", sum(sc.parallelize([28], 1).map(allocate_array).first() for _ in range(10)))
        """
    assert "arrays: 10" in submit_app(kube, source, cores="1", memory="1Gi", max_failures=1).wait_for_output()
