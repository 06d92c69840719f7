"""What the event log records of tasks' input, output and CPU time, and of each process's resource usage."""

import gzip
import os
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from sparkish import SparkContext
from sparkish.compute.runtime import get_current_task
from sparkish.model.events import DRIVER_ID, ApplicationEnded, ResourceUsage, TaskEnded
from sparkish.status.task_metrics import compute_skew, get_bytes_read, merge_totals, sum_tasks_by_executor
from sparkish.storage.formats.text import read_lines
from sparkish.storage.input_file import InputFile
from sparkish.storage.node_local import NodeLocalFileSystem
from sparkish.storage.splits import Split
from sparkish.ui.event_log.reader import EventLogReader
from tests.integration.executor_processes import list_agents
from tests.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="usage is read from procfs")

MIB = 1 << 20
BURN_CPU = "import time\nwhile time.process_time() < 0.3: pass"


class EventRecorder:
    def __init__(self, sc):
        self.events = []
        sc._driver._listener_bus._listeners.append(self)

    def on_events(self, events):
        self.events += events

    def pop_tasks(self):
        events, self.events = self.events, []
        return [event for event in events if isinstance(event, TaskEnded)]

    def pop_totals(self):
        return merge_totals(sum_tasks_by_executor(self.pop_tasks()).values())

    def get_usage(self, executor_id):
        return get_last_usage(self.events).get(executor_id)


def get_last_usage(events):
    return {event.executor_id: event for event in list(events) if isinstance(event, ResourceUsage)}


def sum_part_sizes(directory):
    return sum(path.stat().st_size for path in directory.rglob("part-*"))


class TestTaskMetrics:
    @pytest.fixture(scope="class")
    @classmethod
    def sc(cls):
        with SparkContext("local[2]") as sc:
            yield sc

    @pytest.fixture
    def recorder(self, sc):
        return EventRecorder(sc)

    @pytest.mark.parametrize("codec", [None, "org.apache.hadoop.io.compress.GzipCodec"])
    def test_text_files_count_their_stored_bytes_and_lines(self, sc, recorder, tmp_path, codec):
        sc.range(50_000, numSlices=2).saveAsTextFile(str(tmp_path / "out"), codec)
        totals, size = recorder.pop_totals(), sum_part_sizes(tmp_path)
        assert (totals.output_bytes, totals.output_rows, totals.input_bytes) == (size, 50_000, 0)
        for use_unicode in (True, False):
            sc.textFile(str(tmp_path / "out"), 7, use_unicode).count()
            totals = recorder.pop_totals()
            assert (totals.input_bytes, totals.input_rows, totals.output_bytes) == (size, 50_000, 0)

    @pytest.mark.parametrize(
        ("method", "arguments", "row_count"),
        [("wholeTextFiles", (), 2), ("binaryFiles", (), 2), ("binaryRecords", (10,), 300)],
    )
    def test_whole_and_binary_files_are_counted(self, sc, recorder, tmp_path, method, arguments, row_count):
        (tmp_path / "a").write_bytes(b"x" * 1000)
        (tmp_path / "b").write_bytes(b"x" * 2000)
        getattr(sc, method)(str(tmp_path), *arguments).count()
        totals = recorder.pop_totals()
        assert (totals.input_bytes, totals.input_rows) == (3000, row_count)

    def test_pickle_files_are_counted(self, sc, recorder, tmp_path):
        sc.range(50_000, numSlices=2).saveAsPickleFile(str(tmp_path / "out"))
        totals, size = recorder.pop_totals(), sum_part_sizes(tmp_path)
        assert (totals.output_bytes, totals.output_rows) == (size, 50_000)
        sc.pickleFile(str(tmp_path / "out"), 2).count()
        totals = recorder.pop_totals()
        # Each split also reads the file's index.
        assert (totals.input_bytes, totals.input_rows) == (pytest.approx(size, rel=0.01), 50_000)

    def test_checkpoint_is_output_and_then_input(self, sc, recorder, tmp_path):
        sc.setCheckpointDir(str(tmp_path))
        rdd = sc.range(5000, numSlices=2).map(str)
        rdd.checkpoint()
        rdd.count()
        totals, size = recorder.pop_totals(), sum_part_sizes(tmp_path)
        assert (totals.output_bytes, totals.output_rows) == (size, 5000)
        rdd.count()
        totals = recorder.pop_totals()
        assert (totals.input_bytes, totals.input_rows) == (size, 5000)

    def test_node_data_is_input_and_counts_once_in_the_bytes_read(self, sc, recorder, tmp_path):
        path = tmp_path / "rows.txt"
        path.write_text("line\n" * 1000)
        split = Split(InputFile(NodeLocalFileSystem("localhost"), str(path), 5000), 0, 5000)

        def read_node_file(_):
            # Only a pod has node data.
            get_current_task()._config.node_data_path = str(tmp_path)
            return read_lines(split, use_unicode=True)

        sc.range(1, numSlices=1).flatMap(read_node_file).count()
        (task,) = recorder.pop_tasks()
        assert (task.metrics.input_bytes, task.metrics.input_rows, get_bytes_read(task)) == (5000, 1000, 5000)
        assert task.metrics.bytes_read_within_node >= 5000

    def test_parallelized_rows_are_input(self, sc, recorder):
        sc.parallelize([os.urandom(1000) for _ in range(2000)], 3).count()
        totals = recorder.pop_totals()
        assert (totals.input_bytes, totals.input_rows) == (pytest.approx(2_000_000, rel=0.01), 2000)

    def test_skew_has_the_input_size_of_each_slow_task(self, sc, recorder, tmp_path):
        for name, line_count in {"a": 100, "b": 100, "c": 6000}.items():
            (tmp_path / f"{name}.gz").write_bytes(gzip.compress(b"line\n" * line_count, compresslevel=0))
        sc.textFile(str(tmp_path)).count()
        skew = compute_skew(recorder.pop_tasks(), None)
        largest_task = next(task for task in skew.slowest_tasks if task.partition == 2)
        assert (largest_task.bytes_read, largest_task.input_rows) == (
            (tmp_path / "c.gz").stat().st_size,
            6000,
        )
        assert (skew.median_bytes_read, skew.median_input_rows) == ((tmp_path / "a.gz").stat().st_size, 100)

    def test_failed_task_keeps_its_counters(self, sc, recorder, tmp_path):
        (tmp_path / "a").write_text("1\n2\nx\n")
        with pytest.raises(Exception, match="invalid literal"):
            sc.textFile(str(tmp_path), 1).map(lambda line: sum(range(100_000)) + int(line)).sum()
        (task,) = recorder.pop_tasks()
        assert (task.outcome, task.metrics.input_bytes > 0, task.metrics.cpu_seconds > 0) == (
            "failed",
            True,
            True,
        )

    def test_cpu_time_of_a_task_excludes_the_tasks_before_it(self, sc, recorder):
        def burn_cpu(index):
            end_time = time.process_time() + (0.05 if index % 500 == 499 else 0.0002)
            while time.process_time() < end_time:
                pass

        sc.range(1000, numSlices=1000).foreach(burn_cpu)
        long_tasks = [task for task in recorder.pop_tasks() if task.partition % 500 == 499]
        assert [task.metrics.cpu_seconds for task in long_tasks] == pytest.approx([0.05, 0.05], abs=0.02)

    def test_cpu_time_includes_subprocesses_and_excludes_waiting(self, sc, recorder):
        command = [sys.executable, "-S", "-c", BURN_CPU]
        sc.range(2, numSlices=2).foreach(lambda index: time.sleep(0.3) if index else subprocess.run(command))
        sc.range(2, numSlices=2).foreach(lambda _: time.sleep(0.01))
        cpu_seconds = sorted(task.metrics.cpu_seconds for task in recorder.pop_tasks())
        assert cpu_seconds == pytest.approx([0, 0, 0, 0.3], abs=0.1)


@pytest.mark.slow
def test_objects_in_s3_are_counted(make_context, s3_server, s3_bucket):
    sc = make_context(conf=s3_server.conf)
    recorder = EventRecorder(sc)
    sc.range(10_000, 20_000, numSlices=2).saveAsTextFile(f"s3a://{s3_bucket}/out")
    sc.textFile(f"s3a://{s3_bucket}/out", 4).count()
    totals = recorder.pop_totals()
    assert (totals.output_bytes, totals.input_bytes, totals.input_rows) == (60_000, 60_000, 10_000)


def run_script(tmp_path, source):
    """Run `source` in a new process, whose usage is its own. Return each context's last usage, and stdout."""
    prelude = f"""
        import os, resource, subprocess, sys, time
        from sparkish import SparkConf, SparkContext

        def create_context(name, master="local[2]", **conf):
            conf = SparkConf().setAll([("spark.eventLog.dir", f"{tmp_path}/logs/{{name}}"), *conf.items()])
            return SparkContext(master, conf=conf.set("spark.eventLog.enabled", "true"))

        def burn_cpu(seconds):
            end_time = time.process_time() + seconds
            while time.process_time() < end_time:
                pass
        """
    command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(source)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    logs = [
        [event for batch in EventLogReader(str(directory), {}).read_batches() for event in batch]
        for directory in sorted((tmp_path / "logs").iterdir())
    ]
    assert all(isinstance(events[-1], ApplicationEnded) for events in logs)
    return [get_last_usage(events) for events in logs], output


def test_short_spikes_and_exited_workers_count_once_for_their_own_process(tmp_path):
    (first, second), output = run_script(
        tmp_path,
        """
        len(b"x" * (100 << 20))
        with create_context("1", **{"spark.python.worker.reuse": "false"}) as sc:
            sc.parallelize([0.25] * 4, 4).foreach(burn_cpu)
        print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
        with create_context("2") as sc:
            sc.parallelize([150], 1).foreach(lambda mib: len(b"x" * (mib << 20)))
            print(time.process_time())
        """,
    )
    executor_seconds, driver_seconds = map(float, output.split())
    assert first["1"].cpu_seconds == pytest.approx(executor_seconds, rel=0.1, abs=0.15)
    assert first["1"].peak_memory_bytes < 80 * MIB
    assert 150 * MIB < second["1"].peak_memory_bytes < 230 * MIB
    assert 150 * MIB < second["1"].peak_worker_memory_bytes < 190 * MIB
    # The driver's usage is cumulative, and excludes the executor of the first context.
    assert second[DRIVER_ID].cpu_seconds == pytest.approx(driver_seconds, abs=0.15)
    assert 100 * MIB < second[DRIVER_ID].peak_memory_bytes < 150 * MIB


def test_pages_that_forked_children_share_count_once(tmp_path):
    (usage,), _ = run_script(
        tmp_path,
        """
        data, (reader, writer) = b"x" * (100 << 20), os.pipe()
        for _ in range(4):
            if not os.fork():
                os.close(writer)
                os._exit(len(os.read(reader, 1)))
        create_context("1").stop()
        """,
    )
    assert 100 * MIB < usage[DRIVER_ID].peak_memory_bytes < 160 * MIB


def test_peak_scratch_covers_deleted_blocks_and_unlinked_spills(tmp_path):
    (usage,), _ = run_script(
        tmp_path,
        """
        from sparkish.compute.runtime import get_current_task

        def write_spill(_):
            with get_current_task().create_spill_file() as file:
                for _ in range(20):
                    file.write(bytes(1 << 20))

        with create_context("1", "local[1]") as sc:
            rows = sc.range(10, numSlices=1).map(lambda _: os.urandom(1 << 20)).cache()
            rows.count()
            sc.range(1, numSlices=1).foreach(write_spill)
            rows.unpersist(blocking=True)
            broadcast = sc.broadcast(os.urandom(5 << 20))
        """,
    )
    assert 28 * MIB < usage["1"].peak_scratch_bytes < 33 * MIB
    assert 5 * MIB <= usage[DRIVER_ID].peak_scratch_bytes < 6 * MIB


def test_local_context_without_a_view_has_no_sampling_thread(make_context):
    make_context("local[1]")
    assert "sparkish-usage" not in [thread.name for thread in threading.enumerate()]


def test_killed_executor_keeps_its_last_periodic_report(make_context):
    sc = make_context("local[1,2]", {"spark.ui.enabled": "true", "spark.ui.port": "0"})
    recorder = EventRecorder(sc)
    sc.parallelize([120], 1).foreach(lambda mib: len(b"x" * (mib << 20)))
    wait_until(lambda: (usage := recorder.get_usage("1")) and usage.peak_memory_bytes > 120 * MIB)
    (agent,) = list_agents()
    agent.kill()
    assert sc.range(10).count() == 10
    sc.stop()
    assert recorder.get_usage("2").peak_memory_bytes < 80 * MIB < recorder.get_usage("1").peak_memory_bytes
